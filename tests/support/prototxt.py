"""Reads protobuf text back, without a schema."""

import ast
import re
from collections import defaultdict

_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*"|[{}]|[^\s:{}"]+')


def parse(text):
    """Each field as a list of its values; a field that is absent gives an empty list."""
    stack, tokens = [defaultdict(list)], iter(_TOKEN.findall(text))
    for key in tokens:
        if key == "}":
            stack.pop()
        elif (token := next(tokens)) == "{":
            stack.append(defaultdict(list))
            stack[-2][key].append(stack[-1])
        else:
            stack[-1][key].append(_value(token))
    (message,) = stack
    return message


def layers_of(path):
    return {layer["name"][0]: layer for layer in parse(path.read_text())["layer"]}


def types_of(layers):
    return [layer["type"][0] for layer in layers.values()]


def _value(token):
    if token.startswith('"'):
        return ast.literal_eval(f"b{token}").decode()
    return float(token) if re.match(r"-?\d", token) else token
