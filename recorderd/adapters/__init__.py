"""Agent frameworks. Each module imports its framework, so none of them is a dependency of recorderd."""
