"""The run journal: the content of a run, in hiveloom's format."""
