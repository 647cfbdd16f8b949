"""`tekit mark`. Each submission goes through two processes, and only JSON passes between them.

student.py   runs the submission (`statements`, `session`), and lowers each answer at each shape (`programs`)
judge.py     runs none of the student's code: it builds, runs and traces those programs, and gives the verdicts

`classes` does that for a whole folder, `processes` holds each to its limits, and `report` writes the outcome.
"""
