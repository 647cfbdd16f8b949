"""The course as a static JupyterLite site. `python -m lite --help` has the options, and docs/browser.md the rest."""
