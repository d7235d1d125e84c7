"""`simplify`. ``driver.py`` runs ``passes/`` on whole graphs, and ``rules/`` on single nodes."""
