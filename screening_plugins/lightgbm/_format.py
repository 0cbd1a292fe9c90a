"""LightGBM's text model format: grown trees are read from it, and screened trees written to it.

LightGBM numbers splits and leaves apart. Here the splits come first, then the leaves.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from screening_plugins.core._tree import LEAF, Tree
from screening_plugins.hosts._callback import HISTORY_KEY
from screening_plugins.hosts._screener import Decision
from screening_plugins.hosts._trees import GrownTree

CATEGORICAL = 1  # a bit of decision_type
SPLIT_FIELDS = ("split_feature", "split_gain", "threshold", "decision_type")
END_OF_PARAMETERS = "\nend of parameters"


def _numbers(words: Sequence[str], dtype: type = float) -> np.ndarray:
    return np.array(words, dtype)


@dataclass(frozen=True)
class LightGBMTree(GrownTree):
    fields: dict[str, list[str]]

    def screened(self, decision: Decision, bias: float = 0) -> str:
        tree, origin = self.tree.pruned(decision.keep)
        is_split = decision.keep[origin]
        splits, leaves = origin[is_split].tolist(), origin[~is_split].tolist()
        numbers = np.where(is_split, np.cumsum(is_split) - 1, -np.cumsum(~is_split))
        fields: dict[str, Iterable[object]] = {
            name: [self.fields[name][node] for node in splits] for name in SPLIT_FIELDS
        }
        fields["left_child"] = numbers[tree.left[is_split]].tolist()
        fields["right_child"] = numbers[tree.right[is_split]].tolist()
        for kind, nodes in ("leaf", leaves), ("internal", splits):
            # The host too writes all the digits of a leaf's value, and six of a split's.
            style = "%.17g" if kind == "leaf" else "%g"
            fields[f"{kind}_value"] = [style % value for value in (decision.step[nodes] + bias).tolist()]
            for name in "weight", "count":
                column = self.fields[f"internal_{name}"] + self.fields[f"leaf_{name}"]
                fields[f"{kind}_{name}"] = [column[node] for node in nodes]
        fields |= {"is_linear": [0], "shrinkage": [1] if bias else self.fields["shrinkage"]}
        fields = {"num_leaves": [len(leaves)], "num_cat": [0]} | fields | self._categories(splits)
        return "".join(f"{name}={' '.join(map(str, values))}\n" for name, values in fields.items())

    def _categories(self, splits: list[int]) -> dict[str, Iterable[object]]:
        """The bit sets of the categorical splits that stay. Such a split's threshold is its set's number."""
        if "cat_boundaries" not in self.fields:
            return {}
        bounds = list(map(int, self.fields["cat_boundaries"]))
        sets: list[list[str]] = []
        thresholds = [self.fields["threshold"][node] for node in splits]
        for place, node in enumerate(splits):
            if int(self.fields["decision_type"][node]) & CATEGORICAL:
                number, thresholds[place] = int(thresholds[place]), str(len(sets))
                sets.append(self.fields["cat_threshold"][bounds[number] : bounds[number + 1]])
        if not sets:
            return {}
        return {
            "num_cat": [len(sets)],
            "threshold": thresholds,
            "cat_boundaries": [0, *accumulate(map(len, sets))],
            "cat_threshold": [word for words in sets for word in words],
        }


def read_tree(text: str, output: int) -> LightGBMTree:
    fields = {name: values.split() for name, _, values in (line.partition("=") for line in text.splitlines())}
    n_leaves = int(fields["num_leaves"][0])
    for name in "leaf_weight", "leaf_count":
        fields[name] = fields[name] or ["0"]  # left empty in a tree without splits
    sides = np.full((2, 2 * n_leaves - 1), LEAF, np.int32)
    children = _numbers(fields["left_child"] + fields["right_child"], np.int32).reshape(2, -1)
    sides[:, : n_leaves - 1] = np.where(children < 0, n_leaves - 1 + ~children, children)
    gain = np.append(_numbers(fields["split_gain"]), np.zeros(n_leaves))
    hessian, step = (
        _numbers(fields[f"internal_{name}"] + fields[f"leaf_{name}"]) for name in ("weight", "value")
    )
    return LightGBMTree(Tree(*sides), output, gain, hessian, step, fields)


def empty_tree(output: int) -> LightGBMTree:
    """Stands for a round in which the host found no split, and so kept no tree."""
    blank = [*SPLIT_FIELDS, "left_child", "right_child", "leaf_weight", "leaf_count"]
    blank += ["internal_value", "internal_weight", "internal_count"]
    return read_tree("\n".join(("num_leaves=1", "leaf_value=0", "shrinkage=1", *blank)), output)


def restore_digits(trees: Sequence[LightGBMTree], dump: str) -> None:
    """The text has six digits of a split's value, too few if it becomes a leaf. The dump has all."""
    dump = dump[dump.rindex('"tree_info":') :]
    numbers = re.findall(r'"split_index":(\d+)', dump)
    values = re.findall(r'"internal_value":([^,]+)', dump)
    start = 0
    for grown in trees:
        stop = start + len(grown.tree) // 2
        grown.step[_numbers(numbers[start:stop], int)] = _numbers(values[start:stop])
        start = stop


def tree_texts(model: str) -> list[str]:
    body = model[model.index("\ntree_sizes=") : model.index("\nend of trees")]
    return [text.strip() + "\n" for text in re.split(r"\nTree=\d+\n", body)[1:]]


def write_model(template: str, trees: Sequence[str], history: str) -> str:
    """The model text `template`, with these trees in place of its own."""
    head = template[: template.index("\ntree_sizes=")]
    parameters = template[template.rindex("\nparameters:\n") : template.rindex(END_OF_PARAMETERS)]
    blocks = [f"Tree={place}\n{text}\n\n" for place, text in enumerate(trees)]
    sizes = " ".join(str(len(block)) for block in blocks)
    # LightGBM carries the parameter lines through every load and save, and skips one whose value is empty.
    note = f"[{HISTORY_KEY} {history}: ]\n"
    ending = f"end of trees\n{parameters}{note}{END_OF_PARAMETERS}\n"
    return f"{head}\ntree_sizes={sizes}\n\n{''.join(blocks)}{ending}"


def read_history(model: str) -> str | None:
    found = re.search(rf"^\[{HISTORY_KEY} (.*): \]$", model, re.MULTILINE)
    return found[1] if found else None
