"""GraphML and GEXF, read by NetworkX once what it does not know has been put in its terms."""

import copy
import io
import warnings
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import networkx as nx

from gnn_limits.reader.formats.contents import damage
from gnn_limits.reader.formats.graphs import DRAWING, unsupported

_GEXF = "http://www.gexf.net/1.2draft"
_GEXF_TYPES = {"integer", "long", "float", "double", "boolean", "string"}
_GEXF_NUMBERS = {"byte", "short", "bigdecimal", "biginteger"}
_OWN_LABEL = "gnn_limits.label"
_DRAWN_BY = [
    {"r", "g", "b", "x", "y", "z", "size"},  # Gephi
    {"shape_type", "x", "y"},  # yEd
    {"SUID", "selected"},  # Cytoscape
]


def read_xml(name: str, contents: bytes) -> nx.Graph:
    """The graph, in which each node and edge has the defaults of the attributes that it lacks."""
    if b"<!ENTITY" in contents.replace(b"\0", b""):
        raise ValueError(f"{name} declares XML entities, which are not read. Export it without.")
    with damage(name, "GraphML or GEXF", ElementTree.ParseError):
        root = ElementTree.fromstring(contents)
    if (kind := _local(root)) not in ("graphml", "gexf"):
        found = "XGMML" if kind == "graph" else f"XML with the root <{kind}>"
        raise ValueError(f"{name} is {found}, which is not supported. Export it as GraphML.")
    if len(graphs := root.findall("{*}graph")) != 1:
        raise ValueError(f"{name} holds {len(graphs)} graphs. Export one graph to a file.")
    with unsupported(name, kind.upper()), warnings.catch_warnings(action="ignore"):
        graph = _gexf(root) if kind == "gexf" else _graphml(root)
    for kind, every in (("node", graph.nodes(data=True)), ("edge", graph.edges(data=True))):
        has_own_label = False
        for *_, values in every:
            values.update(graph.graph.get(f"{kind}_default", {}) | values)
            has_own_label |= _OWN_LABEL in values
        for *_, values in every if has_own_label else ():
            values["label"] = values.pop(_OWN_LABEL, None)
    return graph


def _graphml(root: Element) -> nx.Graph:
    for declared in root.findall("{*}key"):
        if "attr.list" in declared.attrib:  # APOC's. A list is read from its text.
            declared.set("attr.type", "string")
        if declared.get("for", "all") == "all":  # NetworkX would give its default to no one
            declared.set("for", "node")
            root.insert(0, twin := copy.deepcopy(declared))
            twin.attrib |= {"id": f"{declared.get('id')} of edges", "for": "edge"}
    _flatten(root.findall("{*}graph")[0])
    _direct_if_mixed(root, "edgedefault", "directed", ("true", "false"))
    graph = nx.read_graphml(
        io.BytesIO(ElementTree.tostring(_namespaced(root))), force_multigraph=True
    )
    found = {attribute for _, values in graph.nodes(data=True) for attribute in values}
    drawn = [names for names in _DRAWN_BY if names - {"z", "size"} <= found]
    graph.graph[DRAWING] = set().union(*drawn)
    return graph


def _flatten(graph: Element) -> None:
    """Move the nodes and edges of nested graphs, which NetworkX drops, into the outer one."""
    for holder in graph.findall("*[{*}graph]"):
        holder.attrib.pop("yfiles.foldertype", None)
        for inner in holder.findall("{*}graph"):
            _flatten(inner)
            holder.remove(inner)
            is_directed = inner.get("edgedefault", graph.get("edgedefault")) == "directed"
            for edge in inner.findall("{*}edge"):
                edge.attrib.setdefault("directed", str(is_directed).lower())
            graph.extend(child for child in inner if _local(child) != "data")


def _gexf(root: Element) -> nx.Graph:
    for attributes in root.iterfind(".//{*}attributes[@mode='dynamic']"):
        if (first := attributes.find("{*}attribute")) is not None:
            raise nx.NetworkXError(f"the attribute {first.get('title')!r} changes over time")
    for attribute in root.iterfind(".//{*}attribute"):
        if (kind := attribute.get("type")) not in _GEXF_TYPES:  # a list is read from its text
            attribute.set("type", "double" if kind in _GEXF_NUMBERS else "string")
        if attribute.get("title") == "label":  # NetworkX would put the display label in its place
            attribute.set("title", _OWN_LABEL)
    for parent in root.iter():
        parent[:] = [child for child in parent if "/viz}" not in child.tag]
    _direct_if_mixed(root, "defaultedgetype", "type", ("directed", "undirected"))
    return nx.read_gexf(io.BytesIO(ElementTree.tostring(_namespaced(root, _GEXF))))


def _namespaced(root: Element, namespace: str = nx.GraphMLReader.NS_GRAPHML) -> Element:
    """The tree in the one XML namespace that NetworkX reads. Programs differ in theirs."""
    own = root.tag.removesuffix(_local(root))
    for element in root.iter():
        if element.tag == own + _local(element):
            element.tag = f"{{{namespace}}}{_local(element)}"
    return root


def _direct_if_mixed(root: Element, default: str, own: str, words: tuple[str, str]) -> None:
    """Where edges of both kinds occur, turn each undirected one into two directed ones.

    Args:
        default: The graph's attribute that says "directed" or "undirected".
        own: An edge's attribute that overrides it.
        words: What that says for a directed and for an undirected edge.
    """
    (graph,), (directed, undirected) = root.findall("{*}graph"), words
    usual = directed if graph.get(default) == "directed" else undirected
    if all(edge.get(own, usual) == usual for edge in graph.iterfind(".//{*}edge")):
        return
    graph.set(default, "directed")
    for parent in list(graph.iter()):
        for edge in parent.findall("{*}edge"):
            if edge.attrib.pop(own, usual) != directed:
                parent.append(back := copy.deepcopy(edge))
                back.attrib |= {"source": edge.attrib["target"], "target": edge.attrib["source"]}


def _local(element: Element) -> str:
    return element.tag.rpartition("}")[2]
