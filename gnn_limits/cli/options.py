"""The parser, and the groups of options that several commands share."""

from typing import Any, NoReturn

from jsonargparse import ArgumentParser, Namespace

_RECIPE_OPTIONS = {
    "depth": (int, "layers with weights (2, and 3 for Skip-GNN)"),
    "activation": (str, "identity, relu, leaky_relu, erf, gelu, sin, tanh or sigmoid"),
    "adjacency": (str, "sym, row, col, self_loops, raw, laplacian, normalized_laplacian, identity"),
    "weight_var": (float, "variance of the weights (1)"),
    "bias_var": (float, "variance of the biases (0, but 0.1 for kernels in regression)"),
    "attention_activation": (str, "function of the attention scores"),
}


class Parser(ArgumentParser):
    """A parser whose mistakes end like all others: in one line."""

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        refuse(message, self.prog)


def refuse(message: str, program: str) -> NoReturn:
    raise ValueError(f"{message.strip().rstrip('.')}. See '{program} --help'.")


def command_parser(command: str, description: str) -> Parser:
    parser = Parser(prog=f"gnn-limits {command}", description=description, print_config=None)
    parser.add_argument(
        "--config", action="config", help="a YAML file of options, with _ for - in their names"
    )
    return parser


def add_method_option(parser: Parser, default: str) -> None:
    parser.add_argument(
        "--method",
        choices=["marginal_likelihood", "validation"],
        default=default,
        help="fit a kernel's variances, scale and noise, or pick its ridge on the validation nodes",
    )


def add_recipe_options(parser: Parser, without: str = "") -> None:
    group = parser.add_argument_group("architecture, for each model that has the option")
    for name, (kind, text) in _RECIPE_OPTIONS.items():
        if name != without:
            group.add_argument(f"--{name.replace('_', '-')}", type=kind, help=text)


def recipe_options(options: Namespace) -> dict[str, Any]:
    return {name: options[name] for name in _RECIPE_OPTIONS if options.get(name) is not None}


def listed(value: str | list[str]) -> list[str]:
    """Names from ``a,b`` on the command line, or from a list in a YAML file."""
    return [
        name.strip() for name in (value.split(",") if isinstance(value, str) else value or [""])
    ]
