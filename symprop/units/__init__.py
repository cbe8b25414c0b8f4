"""Units. pint reads them; from then on a unit is a scale, an offset and dimensions."""
