"""Finding the messages that advise a command, and checking that a test really follows them."""

import ast
import functools
import re
from collections import defaultdict

from typer.main import get_command

from dreamreel.cli import app
from tests.conftest import ROOT

PACKAGES = "dreamreel", "gen", "idm", "reelkit"
HOLE = "\0"  # in the text of a message, where a value is filled in
AWKWARD_FOLDER = "Kim's new work"


def _command_names(group):
    for name, command in group.commands.items():
        yield from (f"{name} {inner}" for inner in getattr(command, "commands", ()))
        yield name


_NAMES = "|".join(_command_names(get_command(app)))
# As in "dreamreel idm label" or "`convert --drop`", and also a command that does not exist or is filled in.
COMMAND = re.compile(rf"dreamreel ({_NAMES})\b|`({_NAMES}) --|(?:[`:] ?|^ *)dreamreel ([a-z]+|{HOLE})", re.MULTILINE)


def _text(node):
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value
    return "".join(map(_text, node.values)) if isinstance(node, ast.JoinedStr) else HOLE


def _texts(node):
    """Yield each string under a node, but no docstring. A list that begins with "dreamreel" is one string."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return
    if isinstance(node, ast.List | ast.Tuple) and node.elts and _text(node.elts[0]) == "dreamreel":
        yield " ".join(map(_text, node.elts))
    elif isinstance(node, ast.Constant | ast.JoinedStr):
        yield _text(node)
    for child in ast.iter_child_nodes(node):
        if not (isinstance(node, ast.JoinedStr) and isinstance(child, ast.Constant)):
            yield from _texts(child)


def _name(statement):
    """Return the name of the function, class or constant that a top-level statement defines."""
    names = (node.id for node in ast.walk(statement) if isinstance(node, ast.Name))
    return getattr(statement, "name", None) or next(names, "")


def messages_in(source, module, pattern):
    """Return the strings in which `pattern` is found, under names such as "module.function"."""
    found = defaultdict(list)
    for statement in ast.parse(source).body:
        for text in filter(pattern.search, _texts(statement)):
            found[f"{module}.{_name(statement)}"].append(text)
    return found


@functools.cache
def product_messages(pattern):
    """Return `messages_in` for all of the product's modules."""
    found = {}
    for path in (path for package in PACKAGES for path in (ROOT / package).rglob("*.py")):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        found |= messages_in(path.read_text(encoding="utf-8"), module, pattern)
    return found


def followed_names():
    """Return the names that any test gives to `follows`."""
    sources = (path.read_text(encoding="utf-8") for path in (ROOT / "tests").rglob("test_*.py"))
    return {
        name.value
        for source in sources
        if "@follows" in source
        for test in ast.parse(source).body
        if isinstance(test, ast.FunctionDef) and test.name.startswith("test_")
        for decorator in test.decorator_list
        if isinstance(decorator, ast.Call) and ast.unparse(decorator.func) == "follows"
        for name in decorator.args
    }


def require_followed(message, history):
    """Fail unless a command printed the message, and each command that it names succeeded after that.

    `history` holds the command line, the exit code and the output of each command that was run.
    """
    pattern = re.compile(".*".join(map(re.escape, message.split(HOLE))), re.DOTALL)
    shown = [position for position, (_, _, output) in enumerate(history) if pattern.search(output)]
    assert shown, f"no command printed {message!r}"
    succeeded = [line for line, code, _ in history[shown[0] + 1 :] if code == 0]
    for groups in COMMAND.findall(message):
        command = "".join(groups).replace(HOLE, "")
        assert any(line.startswith(command) for line in succeeded), f"`{command}` did not succeed after {message!r}"


def follows(*names):
    """Decorate a test that follows all messages with a command in these functions, classes or constants.

    The test runs its commands with `cli`. Its `tmp_path` gets a name that a shell would split.
    """

    def decorate(test):
        @functools.wraps(test)
        def checked(cli, **fixtures):
            history = []

            def recording(*words):
                code, printed, logged = cli(*words)
                history.append((" ".join(map(str, words)), code, printed + logged))
                return code, printed, logged

            if "tmp_path" in fixtures:
                fixtures["tmp_path"] /= AWKWARD_FOLDER
                fixtures["tmp_path"].mkdir(exist_ok=True)
            test(cli=recording, **fixtures)
            for name in names:
                for message in product_messages(COMMAND)[name]:
                    require_followed(message, history)

        return checked

    return decorate


def succeed(cli, *words):
    """Run a command that must succeed, and return all that it printed."""
    code, printed, logged = cli(*words)
    assert code == 0, printed + logged
    return printed + logged


def refused(cli, *words):
    """Run a command that must fail, and return its error."""
    code, printed, logged = cli(*words)
    assert code != 0, printed + logged
    return logged[logged.index("error: ") :]
