"""The pieces from which the methods pose their problems: data terms, models, and what is done about a fit."""
