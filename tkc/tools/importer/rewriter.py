"""Turn the body of a Triton function into `.tk`.

The two share their syntax, so this edits the source instead of printing a tree: a node's new text
is its old text with each child's new text spliced in. Comments and parentheses survive that.
The layout is left to the formatter.
"""

from __future__ import annotations

import ast
import re
from contextlib import suppress
from types import EllipsisType

from tkc.support.errors import CompileError
from tkc.tools.importer import calls, respelling
from tkc.tools.importer.editor import Editor
from tkc.tools.importer.functions import LOCAL, DeviceFunction
from tkc.tools.importer.output import Definition, Section, unmarked, unused
from tkc.tools.importer.outside import External, PerTarget, Unknown
from tkc.tools.importer.sources import Located, defaults_of, last_line, stored_names
from tkc.tools.importer.vocabulary import ATTRIBUTES, BUILTINS, NO_OPS, TYPES, literal

INDENT = "    "
_RESERVED_PARAMETERS = ("grid", "stream", "NUM_SMS")
_ASSERT = "tl.device_assert"
_TAKE_MESSAGES = (_ASSERT, "tl.static_assert", "tl.static_print", "tl.device_print", "print")
_UNSUPPORTED: dict[type[ast.AST], str] = {
    ast.With: "`with`",
    ast.Try: "`try`",
    ast.Lambda: "a lambda",
    ast.Dict: "a dictionary",
    ast.ListComp: "a comprehension",
    ast.GeneratorExp: "a comprehension",
    ast.FunctionDef: "a nested function",
    ast.NamedExpr: "`:=`",
}
_HANDLE_ATTRIBUTES = {
    ("descriptor", "dtype"): "[0].dtype",
    ("descriptor", "shape"): "[0].shape",
    ("descriptor", "strides"): "[0].strides",
    ("descriptor", "block_shape"): "[1]",
    ("block pointer", "dtype"): "[0].ptr.dtype",
    ("block pointer", "type"): "[0].ptr.dtype",
}


class Rewriter(Editor):
    def body(self, *, is_kernel: bool) -> tuple[str, str, str]:
        """The docstring, the statements after it, and the indentation that they have."""
        self._suite()
        taken = {*self.function.local_names, *self._last_use}
        for name in sorted(self.function.local_names):
            reserved = is_kernel and name in _RESERVED_PARAMETERS
            if self._hides_global(name) or (reserved and name in self.function.parameters):
                self.into.renamed[name] = unused(name, taken)
        self.into.warnings.clear()
        return self._suite()

    def _hides_global(self, name: str) -> bool:
        """A local name may be a builtin's, as long as the builtin is not needed after it."""
        if name not in self._last_use:
            return False
        if name in self.function.parameters:
            return True
        for statement in self.function.node.body:
            if any(each.id == name for each in stored_names(statement)):
                is_simple = isinstance(statement, ast.Assign)
                return self._last_use[name] > (last_line(statement) if is_simple else 0)
        return False

    def _suite(self) -> tuple[str, str, str]:
        source, node = self.source, self.function.node
        first, *_ = statements = list(node.body)
        indent = source.text[source.offset(first.lineno) : source.start(first)]
        if indent.strip():  # on the line of the `def`
            text = self._splice(statements, source.start(first), source.end(node))
            return "", INDENT + text, INDENT
        docstring, line = "", first.lineno
        while source.is_comment(line - 1) or not source.lines[line - 2].strip():
            line -= 1
        if ast.get_docstring(node) is not None and len(statements) > 1:
            line, start = last_line(statements.pop(0)) + 1, source.offset(line)
            docstring = source.text[start : source.offset(line) - 1]
        end = last_line(node)
        while source.is_comment(end + 1) and source.lines[end].startswith(indent):
            end += 1
        text = self._splice(statements, source.offset(line), source.offset(end + 1) - 1)
        margin = re.compile(f"^{indent[: node.col_offset]}", re.MULTILINE)
        return margin.sub("", docstring), margin.sub("", text), indent[node.col_offset :]

    def text(self, node: Located) -> str:
        if construct := _UNSUPPORTED.get(type(node)):
            raise self.source.error(node, f"`.tk` has no counterpart of {construct}")
        if isinstance(node, ast.stmt):
            text = self._statement(node)
            return self._lost_comments(node, text) + self.mark(node) + text
        if not isinstance(node, ast.expr):
            return self._spliced(node)
        text = self._expression(node)
        is_read = not isinstance(getattr(node, "ctx", None), ast.Store)
        return self.converted(node, text) if is_read else text

    def _lost_comments(self, statement: ast.stmt, text: str) -> str:
        """A comment inside a call that was rebuilt moves above its statement."""
        source, lines = self.source, range(statement.lineno, last_line(statement))
        comments = [source.comments[line] for line in lines if line in source.comments]
        indent = source.text[source.offset(statement.lineno) : source.start(statement)]
        return "".join(f"{each}\n{indent}" for each in comments if each not in text)

    def _statement(self, node: ast.stmt) -> str:
        match node:
            case ast.AnnAssign(target, annotation, ast.expr() as value):
                declared = ": const" if self.function.is_constexpr(annotation) else ""
                return f"{self.text(target)}{declared} = {self.unbracketed(value)}"
            case ast.AnnAssign() | ast.Expr(ast.Constant(EllipsisType())):
                return "pass"
            case ast.Raise(exception):
                message = literal(ast.unparse(exception) if exception else "raise")
                return f"{self.use('static_assert', node)}(False, {message})"
            case ast.Expr(ast.Call() as call) if self.function.external(call.func) == _ASSERT:
                return calls.device_assert(self, call)
            case ast.Expr(ast.Call() as call) if self.function.external(call.func) in NO_OPS:
                return "pass"
            case ast.Expr(ast.Call() as call) if promised := respelling.promised(self, call):
                return f"{self.text(promised)} = {self.text(call)}"
            case ast.AugAssign() if text := respelling.augmented(self, node):
                return text
            case ast.For() if self.spelling.conversions.get(node):
                return respelling.counted(self, node, self._spliced(node))
        return self._spliced(node)

    def _expression(self, node: ast.expr) -> str:
        if self.function.is_global(node) and (text := self._global(node)):
            return text
        match node:
            case ast.Name(name):
                return self.into.renamed.get(name, name)
            case ast.Call():
                return calls.rewrite(self, node)
            case ast.Attribute():
                return self._attribute(node)
            case ast.JoinedStr() if not self._is_message(node):
                raise self.source.error(node, "`.tk` has no counterpart of an f-string")
            case ast.JoinedStr():
                return literal(ast.unparse(node).lstrip("f")[1:-1])
            case _ if node in self.spelling.replacements:
                return respelling.replaced(self, node)
        return self._spliced(node)

    def _is_message(self, text: ast.JoinedStr) -> bool:
        """A message loses little if its fields are left unfilled."""
        for node in ast.walk(self.function.node):
            match node:
                case ast.Assert(_, message) if message is text:
                    return True
                case ast.Call(callee) if self.function.external(callee) in _TAKE_MESSAGES:
                    if text in ast.walk(node):
                        return True
        return False

    def _attribute(self, node: ast.Attribute) -> str:
        base = self.receiver(node)
        if suffix := _HANDLE_ATTRIBUTES.get((self.usage.flow(node.value).handle, node.attr)):
            return base + suffix
        if node.attr in ("value", "scalar"):  # these only unwrap
            return base
        if node.attr == "shape" and isinstance(node.value, ast.Attribute):
            base = base.removesuffix(".dtype")  # `x.type.shape`
        return f"{base}.{ATTRIBUTES.get(node.attr, node.attr)}"

    def _global(self, node: ast.expr) -> str | None:
        value = self.function.meaning(node)
        if isinstance(value, PerTarget):
            with suppress(Unknown):
                return self._need(self._per_target(node, value), node)
        elif helper := self.function.helper(node):
            return self._need(self.helper(helper), node)
        if isinstance(value, External):
            if name := TYPES.get(value.name) or getattr(BUILTINS.get(value.name), "name", None):
                return self.use(name, node)
            raise calls.unknown(self, node, value.name)
        if isinstance(node, ast.Attribute) and node.attr == "value":
            return None
        with suppress(Unknown):
            if value is not LOCAL and any(isinstance(x, ast.Call) for x in ast.walk(node)):
                return f"({text})" if (text := literal(value)).startswith("-") else text
            if value is not LOCAL:
                return self._need(self._constant(node, literal(value)), node)
        if isinstance(node, ast.Attribute):
            return None
        raise self.source.error(
            node,
            f"cannot work out `{ast.unparse(node)}` without running Python",
            "give it a plain value in the module, or make it a parameter",
        )

    def _per_target(self, node: ast.expr, value: PerTarget) -> Definition:
        texts, helpers = [], []
        # The earliest GPU's choice comes last, and so holds for other vendors' targets too.
        for targets, choice in reversed(value.choices):
            if helper := self.function.device_function(choice):
                helpers.append(self.helper(helper))
            text = helpers[-1].name if helper else literal(choice)
            is_last = targets == value.choices[0][0]
            texts.append(text if is_last else f"{text} if SM in {targets}")
        definition = self._constant(node, " else ".join(texts))
        definition.needs += helpers
        return definition

    def _need(self, definition: Definition, node: ast.expr) -> str:
        self.into.needs.append(definition)
        return self.use(definition.name, node)

    def _constant(self, node: ast.expr, value: str) -> Definition:
        output, name = self.around.output, ast.unparse(node).rpartition(".")[2]
        if (name, value) not in output.definitions:
            definition = output.declare((name, value), name, Section.CONSTANTS)
            lines = [f"{self.mark(node)}{definition.name} = {value}"]
            for binding in self.source.bindings.get(name, [])[:1]:
                if isinstance(statement := binding.statement, ast.Assign | ast.AnnAssign):
                    lines[0] += "  " + self.source.comments.get(last_line(statement), "")
                    lines[:0] = self.source.comments_above(statement.lineno)
            definition.text = "\n".join(lines)
        return output.definitions[name, value]

    def helper(self, helper: DeviceFunction) -> Definition:
        """Its text depends on what it is passed, so kernels share it only where that agrees."""
        output, known = self.around.output, self.around.helpers
        if helper in known:
            return known[helper]
        version = 0
        while earlier := output.definitions.get((helper, version)):
            known[helper] = earlier
            text = Rewriter(self.around, helper, Definition(earlier.name))._helper_text()
            if unmarked(text) == unmarked(earlier.text):
                return earlier
            version += 1
        known[helper] = definition = output.declare((helper, version), helper.name, Section.HELPERS)
        try:
            definition.text = Rewriter(self.around, helper, definition)._helper_text()
        except (CompileError, RecursionError):
            output.retract((helper, version))
            raise
        return definition

    def _helper_text(self) -> str:
        node = self.function.node
        if node.args.vararg or node.args.kwarg:
            raise self.source.error(node, "a helper in `.tk` cannot take `*` or `**` parameters")
        docstring, statements, _ = self.body(is_kernel=False)
        for decorator in node.decorator_list:
            called = getattr(decorator, "func", decorator)
            if not self.function.host.external(self.source, called).startswith(("triton.", "tl.")):
                message = f"`@{ast.unparse(called)}` is not run, and may replace `{node.name}`"
                raise self.source.error(decorator, message, "remove it, if it changes nothing")
        defaults = {name: f"={self.text(x)}" for name, x in defaults_of(node).items()}
        declared = {
            name: (self.into.renamed.get(name, name) + defaults.get(name, ""), "")
            for name in self.function.parameters
        }
        heading = self.heading(f"def {self.into.name}", declared)
        return "\n".join(filter(None, [heading, docstring, statements]))

    def heading(self, opening: str, declared: dict[str, tuple[str, str]]) -> str:
        """A definition down to its colon. `declared` has each parameter's text and remark."""
        source, node = self.source, self.function.node
        top = min([node.lineno, *(each.lineno for each in node.decorator_list)])
        body_top = node.body[0].lineno - len(source.comments_above(node.body[0].lineno))
        comments = {n: source.comments[n] for n in range(top, body_top) if n in source.comments}
        lines, remarks = [], []
        for name, parameter in self.function.parameters.items():
            above = [n for n in comments if node.lineno <= n < parameter.lineno]
            lines += [INDENT + comments.pop(n) for n in above]
            if name in declared:
                text, remark = declared[name]
                notes = [comments.pop(parameter.lineno, ""), remark and f"# {remark}"]
                lines.append("  ".join(filter(None, [f"{INDENT}{text},", *notes])))
            elif parameter.lineno in comments:
                remarks.append(f"# {name}:{comments.pop(parameter.lineno)[1:]}")
        one_line = f"{opening}({', '.join(text for text, _ in declared.values())}):"
        has_comments = any("#" in line for line in lines)
        signature = "\n".join([f"{opening}(", *lines, "):"]) if has_comments else one_line
        return "\n".join(
            [*source.comments_above(top), *remarks, *comments.values(), self.mark(node) + signature]
        )
