"""GML, Pajek, SIF and JSON, as NetworkX graphs."""

import json
import re
from typing import Any

import networkx as nx

from gnn_limits.reader.formats.contents import check_node_count, damage
from gnn_limits.reader.formats.graphs import DRAWING, OWN_ID, unsupported

_NOT_QUITE_GML = r'"[^"]*"|(?<=\s)([+-]?\d+)([eE][+-]?\d+)\b|(?<=\s)([+-]?(?:NaN|Inf))\b'


def read_gml(name: str, text: str) -> nx.Graph:
    """The graph in a GML file, with its nodes' labels as ids if those are distinct."""
    if not re.search(r"\bmultigraph\s+1", text):  # only NetworkX asks before edges may repeat
        text = re.sub(r"\bgraph\s*\[", "graph [ multigraph 1 ", text, count=1)
    text = re.sub(r"(?m)^[ \t]*Creator .*", "", text)  # Gephi does not always quote it
    with unsupported(name, "GML"):
        graph = nx.parse_gml(re.sub(_NOT_QUITE_GML, _gml_number, text), label=None)
    graph.graph[DRAWING] = {"graphics", "LabelGraphics"}
    return _called_by("label", graph)


def _gml_number(found: re.Match[str]) -> str:
    """A number as NetworkX needs it: ``1.0e-05`` for igraph's ``1e-05``, and ``NAN``."""
    return f"{found[1]}.0{found[2]}" if found[1] else found[0].upper() if found[3] else found[0]


def read_pajek(name: str, text: str) -> nx.Graph:
    """The graph in a Pajek file. NetworkX would misread later sections, so it gets one by one."""
    _, *cuts = re.split(r"(?m)^\s*\*(\w+)(.*)", re.sub(r"(?m)^\s*%.*", "", text))
    sections = zip(map(str.lower, cuts[::3]), cuts[1::3], cuts[2::3], strict=True)
    graph, vertices, first_mode = nx.MultiDiGraph(), "", 0
    with unsupported(name, "Pajek"):
        for kind, heading, body in sections:
            lines = [line for line in body.split("\n") if line.strip()]
            if kind == "vertices" and not vertices:
                count, first_mode, *_ = (*map(int, heading.split()), 0)
                vertices = _pajek_vertices(count, lines)
                graph.add_nodes_from(nx.parse_pajek(vertices).nodes(data=True))
            elif kind in ("arcs", "edges", "arcslist", "edgeslist", "matrix"):
                lines = _pajek_arcs(kind, lines, first_mode)
                arcs = nx.parse_pajek([*vertices.split("\n"), "*arcs", *lines])
                direction = "undirected" if kind.startswith("edges") else "directed"
                graph.add_edges_from(arcs.edges(data=True), type=direction)
            elif kind != "network":
                raise nx.NetworkXError(f"the section *{kind}")
        if len(graph) != vertices.count("\n"):
            raise nx.NetworkXError("two vertices with one label, or an edge to a missing vertex")
    graph.graph[DRAWING] = {key for _, values in graph.nodes(data=True) for key in values}
    return graph


def _pajek_vertices(count: int, lines: list[str]) -> str:
    """The section with a line and a label for each vertex, which Pajek does not insist on."""
    check_node_count("The file", count)
    given = {line.split()[0]: line for line in lines if len(line.split()) > 1}
    every = (given.get(number, f"{number} {number}") for number in map(str, range(1, count + 1)))
    return "\n".join([f"*vertices {count}", *every])


def _pajek_arcs(kind: str, lines: list[str], first_mode: int) -> list[str]:
    """A line for each edge. A two-mode matrix has its columns after so many vertices."""
    rows = [line.split() for line in lines]
    if kind.endswith("list"):
        return [f"{source} {target}" for source, *targets in rows for target in targets]
    if kind == "matrix":
        entries = ((i, j, w) for i, row in enumerate(rows, 1) for j, w in enumerate(row, 1))
        return [f"{i} {first_mode + j} {weight}" for i, j, weight in entries if float(weight)]
    return lines


def read_sif(name: str, text: str) -> nx.Graph:
    """The graph in SIF, whose lines have a node, a kind of interaction and its targets."""
    graph, separator = nx.MultiDiGraph(), "\t" if "\t" in text else None
    for number, line in enumerate(text.split("\n"), 1):
        cells = [cell.strip() for cell in line.split(separator) if cell.strip()]
        if len(cells) == 2:
            raise ValueError(
                f"{name}, line {number}: {line[:80]!r} is no line of SIF. Put the kind of "
                "interaction between the two nodes."
            )
        graph.add_nodes_from(cells[:1])
        graph.add_edges_from((cells[0], end, {"interaction": cells[1]}) for end in cells[2:])
    return graph


def read_json_graph(name: str, text: str) -> nx.Graph:
    """Cytoscape's ``.cyjs``, or the node-link form, which is directed unless it says otherwise."""
    if re.match(r"\s*\{.*\}\s*\n\s*\{", text):
        raise ValueError(f"{name} is JSON Lines, which is not supported. Export it as CSV.")
    with damage(name, "JSON", ValueError, RecursionError):
        stored = json.loads(text)
    is_cytoscape = isinstance(stored, dict) and "elements" in stored
    if not is_cytoscape and not ("nodes" in stored and {"links", "edges"} & set(stored)):
        raise ValueError(
            f"{name} is JSON of a form that is not supported. Those that are read as a graph are "
            "Cytoscape's .cyjs and node-link. Export it as one of them, or as CSV or GraphML."
        )
    with unsupported(name, "JSON"):
        links = _from_cytoscape(stored["elements"]) if is_cytoscape else stored
        listed = "links" if "links" in links else "edges"
        graph = nx.node_link_graph(links, directed=True, edges=listed)
        if len(graph) != len(links["nodes"]):
            raise nx.NetworkXError("two nodes with one id, or an edge to a missing node")
    if is_cytoscape:
        graph.graph[DRAWING] = {"SUID", "selected"}
    return _called_by("name", graph) if is_cytoscape else graph


def _from_cytoscape(elements: dict[str, Any]) -> dict[str, Any]:
    nodes, edges = ([each["data"] for each in elements.get(k, [])] for k in ("nodes", "edges"))
    return {"directed": True, "nodes": nodes, "edges": edges}


def _called_by(attribute: str, graph: nx.Graph) -> nx.Graph:
    """The graph with this attribute as its ids, if it tells all nodes apart."""
    names = {node: str(name) for node, name in graph.nodes(data=attribute) if name is not None}
    if len(set(names.values())) < len(graph):
        return graph
    for node, values in graph.nodes(data=True):
        del values[attribute]
        values[OWN_ID] = node  # a node table may still go by it
    return nx.relabel_nodes(graph, names)
