"""`recorderd journal replay`: a command in a copy of a run's files, with the journal in place of the model."""
