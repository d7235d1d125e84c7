"""The passes that edit a whole graph. ``driver.py`` beside this folder has their order."""
