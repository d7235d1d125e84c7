"""The names that rewritten code adds to the user's."""

from onnxscript_ext.bytecode import PREFIX

RESULT = PREFIX + "result"
"""What an early `return` gave."""

UNRETURNED = PREFIX + "unreturned"
"""The flag that an early `return` clears."""

HOOKS = PREFIX + "hooks"
"""The free variable through which rewritten code calls its hooks, and by which it is known."""
