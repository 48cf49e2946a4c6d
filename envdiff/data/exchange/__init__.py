"""Values that cross between Python and a script: scalars, arrays, data frames and Arrow data."""
