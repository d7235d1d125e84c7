"""The names that rewritten code adds to the user's."""

from onnxscript_ext.bytecode import PREFIX

RESULT = PREFIX + "result"
"""What an early `return` gave."""

UNRETURNED = PREFIX + "unreturned"
"""The flag that an early `return` clears."""

HOOKS = PREFIX + "hooks"
"""The free variable through which rewritten code calls its hooks, and by which it is known."""

GIVEN = PREFIX + "given"
"""The arguments, by name, of the parameters that a function rebinds."""

PENDING = PREFIX + "pending"
"""Starts the name of a value that an assignment has yet to give to one of its targets."""
