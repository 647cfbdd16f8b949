"""The exercises of the course. `notebooks/01_first_schedule.ipynb` uses the module `first_schedule`, and so on."""
