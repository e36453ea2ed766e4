HOSTILE = "\x1b]0;owned\x07\u202e[bold red]x\r\n\x9b"


def tamper(record):
    record.write_bytes(record.read_bytes().replace(b'"Read"', b'"Reed"', 1))
