"""The project's suites, and the tables that the manual makes of them. Not in the wheel."""
