"""Ways to damage a ModelProto. Each changes it in place, and may find nothing to change."""

import numpy as np
import onnx
from onnx import AttributeProto, GraphProto, NodeProto, TensorProto, TensorShapeProto, helper

INTEGERS = (0, 1, -1, 2, -2, 3, 7, -9, 99, 2**31, 2**40, -(2**31), 2**63 - 1, -(2**63))
FLOATS = (0.0, -1.0, 0.5, 1e30, 1e-30, float("inf"), float("nan"))
TEXTS = ("", " ", "?", "a b", "N-", "1/0", "N**99", "-5", "class", "é\n", "x\0", '"\\<', "n" * 5000)
OPERATORS = sorted({s.name for s in onnx.defs.get_all_schemas() if not s.domain})


def damage(model, random):
    """Apply one to three mutations, and give their names."""
    chosen = random.choices(
        list(MUTATIONS), list(MUTATIONS.values()), k=random.choice([1, 1, 2, 3])
    )
    for mutation in chosen:
        mutation(model, random)
    return [mutation.__name__ for mutation in chosen]


def damaged_bytes(data, random):
    data, at = bytearray(data), random.randrange(len(data))
    length = random.choice([1, 1, 4, len(data)])
    data[at : at + length] = random.choice(
        [b"", random.randbytes(min(length, 4)), data[at : at + length] * 2, b"\xff" * 9, b"(" * 200]
    )
    return bytes(data)


def messages(root, kind=None):
    """The message and all those inside it, or those of one class."""
    found = [root] if kind is None or isinstance(root, kind) else []
    for field, value in root.ListFields():
        if field.message_type is not None:
            for part in value if _is_list(value) else [value]:
                found += messages(part, kind)
    return found


def _is_list(value):
    return hasattr(value, "extend")


def _on_one(kind):
    """Make a mutation of a model from one of a single message of this class."""

    def decorate(change):
        def mutation(model, random):
            if found := messages(model, kind):
                change(random.choice(found), model, random)

        mutation.__name__ = change.__name__
        return mutation

    return decorate


def _names(model):
    outputs = [name for node in messages(model, NodeProto) for name in node.output]
    graphs = messages(model, GraphProto)
    return ["", *outputs, *(v.name for g in graphs for v in (*g.input, *g.initializer))]


def _edit(items, random, new):
    """Drop, replace or add an item of a repeated field of numbers or strings."""
    at = random.randrange(len(items) + 1)
    edited = list(items)
    edited[at : at + random.choice([0, 1, 1, 99])] = random.choice([[], [new], [new]])
    items[:] = edited


@_on_one(NodeProto)
def rewired_input(node, model, random):
    """Makes missing inputs, cycles, wrong types and the wrong arity."""
    _edit(node.input, random, random.choice([*_names(model), "undefined"]))


@_on_one(NodeProto)
def rewired_output(node, model, random):
    _edit(node.output, random, random.choice(["", "spare", random.choice(_names(model))]))


@_on_one(NodeProto)
def other_operator(node, model, random):
    node.op_type = random.choice([*OPERATORS, *["Loop", "If", "Scan", "Unheard", ""] * 4])


@_on_one(NodeProto)
def bad_attribute(node, model, random):
    """One that the operator has, with a bad value, and now and then of the wrong type."""
    known = onnx.defs.has(node.op_type) and onnx.defs.get_schema(node.op_type).attributes
    name = random.choice(sorted(known) if known else ["axis", *(a.name for a in node.attribute)])
    values = {
        "INT": random.choice(INTEGERS),
        "INTS": random.choices(INTEGERS, k=random.randint(1, 4)),
        "FLOAT": random.choice(FLOATS),
        "FLOATS": random.choices(FLOATS, k=2),
        "STRING": random.choice([*TEXTS, b"\xff"]),
        "STRINGS": random.choices(TEXTS, k=2),
        "TENSOR": onnx.numpy_helper.from_array(np.zeros(random.randrange(3))),
        "GRAPH": GraphProto(name="empty"),
    }
    kind = known[name].type.name if known and random.random() < 0.8 else None
    kept = [attribute for attribute in node.attribute if attribute.name != name]
    del node.attribute[:]
    value = values[kind if kind in values else random.choice(list(values))]
    node.attribute.extend([*kept, helper.make_attribute(name, value)])


@_on_one(AttributeProto)
def edited_attribute(attribute, model, random):
    if attribute.type == AttributeProto.INTS:
        _edit(attribute.ints, random, random.choice(INTEGERS))
    elif attribute.type == AttributeProto.INT:
        attribute.i = random.choice(INTEGERS)
    else:
        attribute.ref_attr_name = "undeclared"


@_on_one(TensorShapeProto)
def bad_shape(shape, model, random):
    at = random.randrange(len(shape.dim) + 1)
    if at == len(shape.dim):
        shape.dim.add()
    if random.random() < 0.3:
        del shape.dim[at : at + random.choice([1, 99])]
    elif random.random() < 0.7:
        shape.dim[at].dim_value = random.choice(INTEGERS)
    else:
        shape.dim[at].dim_param = random.choice(TEXTS)


@_on_one(TensorProto)
def bad_constant(tensor, model, random):
    """A sound tensor with other contents: huge sizes, axes out of range, zero steps."""
    is_float = tensor.data_type in (TensorProto.FLOAT, TensorProto.DOUBLE)
    shape = list(tensor.dims)
    if random.random() < 0.4 or not all(0 <= size < 100 for size in shape):
        shape = random.choice([[], [0], [1], [2], [5], [1, 1]])
    values = random.choices(FLOATS if is_float else INTEGERS, k=3)
    array = np.resize(np.array(values, np.float32 if is_float else np.int64), shape)
    tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))


@_on_one(TensorProto)
def missing_data(tensor, model, random):
    tensor.ClearField("raw_data")
    if random.random() < 0.5:
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=random.choice(["absent.data", *TEXTS]))
        tensor.external_data.add(key="offset", value=random.choice(["0", "-1", "x"]))
    else:
        tensor.dims[:] = random.choices(INTEGERS, k=2)


def recursive_function(model, random):
    count = random.choice([1, 2])
    for k in range(count):
        call = helper.make_node(f"f{(k + 1) % count}", ["a"], ["b"], domain="loop")
        imports = [helper.make_opsetid("loop", 1)]
        model.functions.append(helper.make_function("loop", f"f{k}", ["a"], ["b"], [call], imports))
    model.opset_import.add(domain="loop", version=1)
    if random.random() < 0.7:
        given = [value.name for value in model.graph.input[:1]]
        model.graph.node.append(helper.make_node("f0", given, ["endless"], domain="loop"))
        model.graph.output.add(name="endless")


def other_opset(model, random):
    for entry in model.opset_import:
        entry.version = random.choice([*range(1, 14), 0, -1, 29, 1000, 2**40])


def renamed_value(model, random):
    """The model stays valid, with a name that is hard to print."""
    old, new = random.choice(_names(model)), random.choice(TEXTS)
    for message in messages(model):
        if isinstance(message, NodeProto):
            for side in (message.input, message.output):
                side[:] = [new if name == old else name for name in side]
        elif getattr(message, "name", None) == old:
            message.name = new


@_on_one(None)
def dropped_or_doubled_part(message, model, random):
    if not (fields := message.ListFields()):
        return
    field, value = random.choice(fields)
    if not _is_list(value):
        message.ClearField(field.name)
    elif random.random() < 0.5:
        del value[random.randrange(len(value))]
    else:
        value.append(random.choice(list(value)))


@_on_one(None)
def any_field(message, model, random):
    field = random.choice(message.DESCRIPTOR.fields)
    current = getattr(message, field.name)
    if field.message_type is not None:
        current.add() if _is_list(current) else current.SetInParent()
        return
    if field.enum_type is not None:
        new = random.choice(field.enum_type.values).number
    elif field.type in (field.TYPE_STRING, field.TYPE_BYTES):
        new = random.choice([*TEXTS, *_names(model)[:5]])
        new = new.encode() if field.type == field.TYPE_BYTES else new
    elif field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE):
        new = random.choice(FLOATS)
    else:
        new = random.choice(INTEGERS if field.type == field.TYPE_INT64 else [*range(30), 99])
    current.append(new) if _is_list(current) else setattr(message, field.name, new)


MUTATIONS = {
    rewired_input: 6,
    rewired_output: 2,
    other_operator: 4,
    bad_attribute: 6,
    edited_attribute: 4,
    bad_shape: 6,
    bad_constant: 6,
    missing_data: 1,
    recursive_function: 1,
    other_opset: 2,
    renamed_value: 1,
    dropped_or_doubled_part: 5,
    any_field: 5,
}
"""With their weights."""
