"""Small projects, and the shell commands that build, test and commit them."""

_COMMIT = (
    "export GIT_AUTHOR_DATE='@1 +0000' GIT_COMMITTER_DATE='@1 +0000'; git init -qb main; git add -A; "
    "git -c user.name=dev -c user.email=dev@example.test commit -qm first; git gc -q; git rev-parse HEAD"
)

PROJECTS = {
    "python": (
        {
            "app/__init__.py": "def double(n):\n    return 2 * n\n",
            "test_app.py": "import unittest, app\nclass T(unittest.TestCase):\n"
            "    def test(self):\n        self.assertEqual(app.double(2), 4)\n",
            ".gitignore": "env\n",
        },
        "python3 -m venv --without-pip env; env/bin/python -m compileall -q --invalidation-mode checked-hash app; "
        "env/bin/python -B -m unittest -q",
    ),
    "node": (
        {
            "package.json": '{"name": "app", "version": "1.0.0", "scripts": {"test": "node --test >/dev/null"}}',
            "index.js": "exports.double = n => 2 * n\n",
            "index.test.js": "require('node:test')('x', () => require('assert').equal(require('.').double(2), 4))\n",
        },
        "export npm_config_update_notifier=false; npm --offline -s test; npm --offline -s pack",
    ),
    "c": (
        {
            "main.c": '#include <stdio.h>\nint twice(int);\nint main(void) { printf("%d\\n", twice(2)); }\n',
            "twice.c": "int twice(int n) { return 2 * n; }\n",
            "Makefile": "app: main.o libtwice.a\n\tcc -o $@ $^\nlibtwice.a: twice.o\n\tar rcs $@ $^\n",
        },
        "make -s -j2; ./app",
    ),
}
PROGRAMS = ("git", "npm", "make", "cc")


def lay_out(name, folder, *, halfway="true"):
    """Writes the project, and returns the command. What it prints stands for all that it made."""
    sources, build = PROJECTS[name]
    for path, text in sources.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    return ["sh", "-ec", f"{build}; {halfway}; {_COMMIT}"]
