"""The parser, and the groups of options that several commands share."""

import itertools
import os
from pathlib import Path
from typing import Any, NoReturn

import yaml
from jsonargparse import ArgumentParser, Namespace

# The names in workflows/models.py, which takes seconds to import.
NETWORKS = "fcn", "gcn", "skip-gnn", "gat", "gat-star", "gin", "sage", "appnp", "res-gcn"
KERNELS = (
    *("nngp", "ntk", "gnngp", "gntk", "sgnngp", "sgntk", "gat-star-gp", "gat-star-ntk", "gin-gp"),
    *("gin-ntk", "sage-gp", "sage-ntk", "appnp-gp", "appnp-ntk", "res-gcn-gp", "res-gcn-ntk"),
    "auto",
)
GROUPS = "networks", "kernels", "all"
_RECIPE_OPTIONS = {
    "depth": (int, "layers with weights (2, but 3 for Skip-GNN and 4 for ResGCN)"),
    "activation": (str, "identity, relu, leaky_relu, erf, gelu, sin, tanh or sigmoid"),
    "adjacency": (str, "sym, row, col, mean, self_loops, raw, laplacian, normalized_laplacian"),
    "weight_var": (float, "variance of the weights (1, and 2 for GIN)"),
    "bias_var": (float, "variance of the biases (0, but 0.1 for kernels in regression)"),
    "attention_activation": (str, "function of the attention scores"),
    "mlp_depth": (int, "dense layers in each block of GIN (2)"),
    "jumping_knowledge": (bool, "whether GIN reads out every block (true)"),
    "hops": (int, "of APPNP (10)"),
    "alpha": (float, "APPNP's teleport probability (0.1)"),
}


class Parser(ArgumentParser):
    """A parser whose mistakes end like all others: in one line."""

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        refuse(message, self.prog)


def refuse(message: str, program: str) -> NoReturn:
    raise ValueError(f"{message.strip().rstrip('.')}. See '{program} --help'.")


def values_of(words: list[str], *flags: str) -> list[str]:
    """What follows each of these flags on a command line, after a space or an ``=``."""
    spaced = [value for flag, value in itertools.pairwise(words) if flag in flags]
    return spaced + [
        word.partition("=")[2] for word in words if word.startswith(tuple(f"{f}=" for f in flags))
    ]


def check_configs(words: list[str]) -> None:
    """Refuse a config file that is no YAML, by its name, which jsonargparse leaves out."""
    for path in filter(os.path.isfile, values_of(words, "--config", "-c")):
        try:
            with Path(path).open("rb") as file:
                yaml.compose(file, yaml.SafeLoader)
        except yaml.YAMLError as error:
            raise ValueError(f"{path} is no valid YAML: {error}. Correct it.") from error


def command_parser(command: str, description: str) -> Parser:
    parser = Parser(prog=f"gnn-limits {command}", description=description, print_config=None)
    parser.add_argument(
        "--config", action="config", help="a YAML file of options, with _ for - in their names"
    )
    return parser


def add_kernel_options(parser: Parser, method: str | None) -> None:
    add = parser.add_argument
    add(
        "--method",
        choices=["marginal_likelihood", "validation"],
        default=method,
        help="fit a kernel's variances, scale and noise, or pick its ridge on the validation nodes",
    )
    add("--inducing", type=int, metavar="N", help="approximate kernels from N training nodes")
    add("--dtype", choices=["float32", "float64"], default="float64", help="of kernels")
    add("--max-memory", type=str, help="working memory for kernels, such as 4GB")


def add_machine_options(parser: Parser) -> None:
    parser.add_argument("--device", type=str, default="cpu", help="cpu, cuda or cuda:N")
    parser.add_argument("--scheduler", type=str, metavar="ADDRESS", help="spread work with Dask")


def add_recipe_options(parser: Parser, without: str = "") -> None:
    group = parser.add_argument_group("architecture, for each model that has the option")
    for name, (kind, text) in _RECIPE_OPTIONS.items():
        if name != without:
            group.add_argument(f"--{name.replace('_', '-')}", type=kind, help=text)


def recipe_options(options: Namespace) -> dict[str, Any]:
    return {name: options[name] for name in _RECIPE_OPTIONS if options.get(name) is not None}


def listed(value: str | list[str]) -> list[str]:
    """The names in ``a,b`` on the command line, or from a list in a YAML file."""
    return [
        name.strip() for name in (value.split(",") if isinstance(value, str) else value or [""])
    ]
