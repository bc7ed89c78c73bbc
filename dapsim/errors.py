"""The errors that a user can cause. Each message names the cause and the remedy."""


class InputError(ValueError):
    """Data, a file or a setting that dapsim cannot use."""


class ProgramError(InputError):
    """A per-PE program that asks for something the machine cannot do."""


class MemoryFullError(InputError):
    """More planes than a PE's local memory holds."""
