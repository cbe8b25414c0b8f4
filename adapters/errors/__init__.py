"""The errors of trained models, as far as all families measure them alike."""
