"""Rolling the steps that an exporter unrolled back into a Scan. ``driver.py`` is the way in."""
