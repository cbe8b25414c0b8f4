"""What any fitted model is: a mean, a scatter and a support. Nothing here solves a fit."""
