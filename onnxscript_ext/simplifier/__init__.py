"""`simplify`. ``driver.py`` has the order of the passes, and ``rules/`` the local rewrites."""
