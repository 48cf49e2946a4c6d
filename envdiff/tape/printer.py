"""A tape as text. Two tapes with the same text run the same machine code."""

from __future__ import annotations

from envdiff.tape.nodes import Access, AddTo, Apply, Block, Buffer, Constant, Input, Loop, Node, RaiseTo, Tape

_NAMES: dict[type[Node], str] = {AddTo: "add_to", RaiseTo: "raise_to"}


def name_of(node: Node) -> str:
    return node.primitive.name if type(node) is Apply else _NAMES.get(type(node)) or type(node).__name__.lower()


def tape_text(tape: Tape) -> str:
    buffers = {buffer: f"{buffer.name}@{number}" for number, buffer in enumerate(tape.buffers())}
    lines = [f"{name}: {_describe(buffer)}" for buffer, name in buffers.items()]
    names: dict[Node, str] = {}

    def add(block: Block) -> None:
        indent = "  " * block.depth
        for node in block.nodes:
            if type(node) is Constant:
                names[node] = repr(node.value.item())
                continue
            names[node] = f"%{len(names)}"
            words = [name_of(node)]
            match node:
                case Access():
                    words.append(buffers[node.buffer])
                case Loop():
                    words.append("in order" if node.ordered else "in any order")
                case Input():
                    words.append(node.name)
            lines.append(f"{indent}{names[node]} = {' '.join(words + [names[each] for each in node.operands])}")
            if type(node) is Loop:
                add(node.body)

    add(tape.root)
    return "\n".join(lines)


def _describe(buffer: Buffer) -> str:
    text = f"{buffer.role.value} of {buffer.dtype.str} as {buffer.kind.name.lower()}"
    if field := buffer.field_of:
        text += f", at byte {field.offset} of {field.records.dtype.itemsize} in {field.records.name}"
    return text
