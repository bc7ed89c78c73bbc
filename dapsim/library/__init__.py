"""Routines written in the language, and so costed like any other program."""

# Importing these gives `Plane` the methods that are written in the language.
import dapsim.language.reductions
import dapsim.library.elementary
import dapsim.library.fixed
import dapsim.library.matrices
import dapsim.library.power
import dapsim.library.random
import dapsim.library.scans
import dapsim.library.statistics
import dapsim.library.vectors
