"""The names that rewritten code adds to the user's."""

PREFIX = "_ox_"  # One underscore, because Python mangles names with two inside a class.

ITEM = PREFIX + "item"
"""The first parameter of every function that is made from a block or an operand."""

RESULT = PREFIX + "result"
"""What an early `return` gave."""

UNRETURNED = PREFIX + "unreturned"
"""The flag that an early `return` clears."""

HOOKS = PREFIX + "hooks"
"""The free variable through which rewritten code calls its hooks, and by which it is known."""
