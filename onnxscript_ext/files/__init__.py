"""Reading and writing models, so that no failure loses one."""
