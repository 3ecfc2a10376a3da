"""Size limits of rule files. Exceeding one raises LimitError."""

MAX_INCLUDE_DEPTH = 32
MAX_DEPTH = 100  # nesting depth of brackets, connectives and definitions in a formula
MAX_NODES = 100_000  # syntax nodes per statement, after expanding copies and clauses
MAX_OPERANDS = 50  # operands per arithmetic expression
MAX_COPIES = 4096  # copies per rule, from expanding `each` and *
MAX_CLAUSES = 1000  # CNF clauses per formula in the Alchemy dialect
MAX_MEMBERS = 1_000_000  # list members per file, after expanding ranges

NODE_LIMIT_MESSAGE = f"a statement has at most {MAX_NODES:,} syntax nodes after expansion"
