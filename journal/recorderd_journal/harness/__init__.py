"""hiveloom's harness: its spec and `fork.yaml`, and the notes, lessons and spilled results kept beside a run."""
