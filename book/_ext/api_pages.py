"""Make the API reference from plain lists of names, and link to it.

JupyterLab and GitHub can show a list, whereas autodoc's directives are errors there.
"""

import inspect
import re
from importlib import import_module

from docutils import nodes
from sphinx import addnodes
from sphinx.util.nodes import make_refnode

import wlnb

ENTRY = re.compile(r"^- `wlnb\.(\w+)`$", re.MULTILINE)
# Members that serve the package itself, and that the writer of a rule does not need.
UNLISTED = {
    "Evidence": "stack, n_units, dispersion, dispersions, scale_freedom, corrected, "
    "of_each, finite_fit, quadratics, separated, params",
    "Guarded": "weigh_within",
}


def _directive(entry):
    name = entry[1]
    value = getattr(wlnb, name)
    if inspect.ismodule(value):
        kind = "module"
    elif inspect.isclass(value):
        kind = "exception" if issubclass(value, Exception) else "class"
    else:
        kind = "function"
    options = f"   :exclude-members: {UNLISTED[name]}\n" if name in UNLISTED else ""
    return f"```{{eval-rst}}\n.. auto{kind}:: wlnb.{name}\n{options}```"


def expand_entries(app, docname, source):
    """Put each name's documentation in the place of its line."""
    if docname.startswith("book/api/"):
        source[0] = ENTRY.sub(_directive, source[0])


def import_names(app, what, name, value, options, lines):
    """Begin an example with the import that its docstring takes for granted."""
    module = name.rpartition(".")[0]
    examples = [i for i, line in enumerate(lines) if line.startswith(">>> ")]
    if examples and module.removeprefix("wlnb.") in wlnb._ON_DEMAND:
        called = re.findall(r"(?<![\w.])(\w+)\(", "\n".join(lines[examples[0] :]))
        own = {n for n in called if hasattr(import_module(module), n)}
        if names := ", ".join(sorted(own)):
            lines.insert(examples[0], f">>> from {module} import {names}")


def _meanings(code):
    """The full names that a code span may stand for, nearest first."""
    name, scopes, node = code.astext(), [], code
    while node := node.parent:
        if isinstance(node, nodes.reference | nodes.title | addnodes.desc_signature):
            return []
        if isinstance(node, addnodes.desc):
            signature = node[0]
            arguments = signature.findall(addnodes.desc_parameter)
            if name in [re.search(r"\w*(?==|$)", a.astext())[0] for a in arguments]:
                return []
            scopes += [*signature["ids"], signature["module"]]
    # Outside a docstring, `fit` is as likely to be the reader's variable.
    return [f"{scope}.{name}" for scope in [*scopes, "wlnb"]] if scopes else [name]


def link_names(app, doctree, docname):
    """Link each code span that names something public."""
    objects = app.env.domains["py"].objects
    for code in list(doctree.findall(nodes.literal)):
        if found := [objects[name] for name in _meanings(code) if name in objects]:
            place = found[0].docname, found[0].node_id
            link = make_refnode(app.builder, docname, *place, code.deepcopy())
            code.parent.replace(code, link)


def setup(app):
    app.connect("source-read", expand_entries)
    app.connect("autodoc-process-docstring", import_names)
    app.connect("doctree-resolved", link_names)
    return {"parallel_read_safe": True, "parallel_write_safe": True}
