"""What hiveloom's harnesses keep beside a run: notes, lessons, spilled results and model routing."""
