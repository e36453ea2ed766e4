"""The observer: watches the files, programs and connections of a process tree from outside it."""
