"""Reading users' molecules and sets of graphs."""

import sys

import numpy as np
import pandas as pd
import pytest
import torch

import gnn_limits as gl
from tests.helpers import ROOT

EXAMPLE = ROOT / "docs/example/molecules.csv"
TARGET = "boiling point"


def molecules(*smiles, **options):
    return gl.read_graphs(pd.DataFrame({"smiles": smiles}), **options)


def described(graph):
    """The names of each node's features that are set."""
    return [[graph.names.features[i] for i in row.nonzero()] for row in graph.x]


def test_a_molecule_has_its_atoms_and_bonds():
    graphs = molecules("CC(=O)[O-]", "c1ccccc1")
    acetate, benzene = graphs.to_data_list()
    assert described(acetate)[3] == [
        *("element=O", "atom's degree=1", "atom's charge=-1", "atom's hydrogens=0"),
        *("atom's hybridisation=SP2", "atom's ring=none"),
    ]
    triples = zip(*acetate.edge_index.tolist(), acetate.edge_type, strict=True)
    bonds = {(a, b): graphs.names.edge_types[k] for a, b, k in triples}
    one_way = {(0, 1): "single", (1, 2): "double", (1, 3): "single"}
    assert bonds == one_way | {pair[::-1]: bond for pair, bond in one_way.items()}
    assert [graphs.names.edge_types[k] for k in benzene.edge_type] == ["aromatic"] * 12


def test_two_spellings_of_a_molecule_have_one_kernel():
    graphs = molecules("Oc1ccccc1", "C1=CC=C(C=C1)[OH]", "OC1CCCCC1")
    del graphs.edge_type
    kernel = gl.GIN().graph_kernels(graphs).ntk
    torch.testing.assert_close(kernel[0], kernel[1])
    assert not torch.allclose(kernel[0], kernel[2])


@pytest.mark.parametrize(
    ("smiles", "problem"),
    [
        ("C1CC", "is no SMILES"),
        ("CC O", "is no SMILES"),
        ("CCÖ", "is no SMILES"),
        ("C(C)(C)(C)(C)C", r"is no valid molecule \(Explicit valence"),
        ("", "is empty"),
        ("C" * 10_001, "is longer than the limit"),
    ],
    ids=["ring", "space", "umlaut", "valence", "empty", "long"],
)
def test_a_wrong_smiles_is_reported_with_its_line_and_the_rest_go_on(
    smiles, problem, tmp_path, capfd
):
    (path := tmp_path / "m.csv").write_text(
        f"name,smiles,y\na,CC,1.5\n\nb,{smiles},2.5\nc,CO,3.5\n", "utf-8"
    )
    with pytest.warns(UserWarning, match=f"m.csv, line 4: '.*' in smiles {problem}"):
        graphs = gl.read_graphs(path, "y")
    assert (graphs.names.nodes.tolist(), graphs.y.tolist()) == (["a", "c"], [1.5, 3.5])
    assert (graphs.left_out.ids, capfd.readouterr().err) == (["b"], "")


@pytest.mark.filterwarnings("ignore:.*That row is left out", "ignore:The noise ended")
@pytest.mark.parametrize("task", ["regression", "classification"])
def test_predictions_follow_the_tables_rows_past_a_wrong_smiles(task, tmp_path):
    table = pd.DataFrame({"smiles": ["C" * n + "O" for n in range(1, 13)], "y": [1, 2] * 6})
    broken = table.assign(smiles=table.smiles.mask(table.index.isin([0, 5]), "C1CC"))
    data = gl.read_graphs(broken, "y", task=task)
    gl.GraphGP().fit(data, data.y).save(tmp_path / "model.npz")
    gp, known = gl.GraphGP.load(tmp_path / "model.npz"), [1, 2, 3, 4, *range(6, 12)]
    whole, later = gp.predict(gl.read_graphs(table, like=gp)), gl.read_graphs(broken, like=gp)
    prediction = gp.predict(later)
    torch.testing.assert_close(prediction.mean[known], whole.mean[known])
    assert prediction.mean[[0, 5]].isnan().all()
    assert prediction.scores(later.y) == pytest.approx(whole[known].scores(later.y))
    for by_graph in (gp.predict(), gp.predict(slice(None), later)):
        torch.testing.assert_close(by_graph.mean, whole.mean[known])
    with_none = gl.read_graphs(pd.DataFrame({"smiles": ["CO", None, "CCO"]}), like=gp)
    torch.testing.assert_close(gp.predict(with_none).mean[::2], whole.mean[:2])


def test_without_rdkit_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "rdkit", None)
    with pytest.raises(ValueError, match="pip install rdkit"):
        molecules("CC")


def test_other_columns_are_used_only_when_named():
    table = pd.DataFrame({"smiles": ["CC", "CO", "CC"], "heat": [1.0, 2.0, 6.0], "y": [0.5, 1, 2]})
    plain, named = gl.read_graphs(table, "y"), gl.read_graphs(table, "y", columns="heat")
    assert "heat" not in plain.names.features
    assert plain.names.nodes.tolist() == ["0", "1", "2"]  # a SMILES repeats
    assert named.x[:, :-1].equal(plain.x)
    standardised = (table["heat"] - 3) / table["heat"].std(ddof=0)
    np.testing.assert_allclose(named.x[:, -1], standardised.repeat(2), rtol=1e-6)
    with pytest.raises(ValueError, match="'y' holds the target"):
        gl.read_graphs(table, "y", columns="y")


def test_a_named_column_can_carry_the_target():
    table = pd.read_csv(EXAMPLE).assign(dose=np.random.default_rng(0).uniform(-2, 2, 40))
    graphs = gl.read_graphs(table.assign(effect=np.sin(table["dose"])), "effect", columns="dose")
    gp = gl.GraphGP().fit(graphs[:30], graphs.y[:30])
    new = gl.read_graphs(pd.DataFrame({"dose": [-1, 0.5], "SMILES": "CCO"}), like=gp)
    assert gp.summary.startswith("the molecules' own columns")
    np.testing.assert_allclose(gp.predict(new).mean, np.sin([-1, 0.5]), atol=0.1)


@pytest.fixture(scope="module")
def fitted():
    graphs = gl.read_graphs(EXAMPLE, TARGET)
    return gl.GraphGP().fit(graphs, graphs.y)


def test_new_molecules_are_matched_by_name_however_they_were_read(fitted):
    expected = fitted.predict(["1-pentanol", "methyl acetate"]).mean
    smiles = "OCCCCC", "COC(C)=O"
    for new in (molecules(*smiles), molecules(*smiles, like=fitted), molecules(*smiles)[:]):
        torch.testing.assert_close(fitted.predict(new).mean, expected)
    with pytest.raises(ValueError, match="like="):
        fitted.predict([molecules("CCO")[0], molecules("c1ccccc1")[0]])


def test_a_new_atom_or_bond_is_reported_and_is_less_sure(fitted):
    with pytest.warns(UserWarning, match="fitted without") as caught:
        new = molecules("CCBr", "CCCl", "CC#C", like=fitted)
    told = " ".join(str(warning.message) for warning in caught)
    assert "element=Br" in told
    assert "edges of the type triple" in told
    with pytest.warns(UserWarning, match="(training graph has|without) .*type triple") as caught:
        bromide, chloride, _ = fitted.predict(new).std
    assert "That is in 2 of the predicted molecules" in str(caught[-1].message)
    assert bromide > chloride


def grouped():
    """Two graphs that both call their nodes 0, 1, …, in mixed rows."""
    nodes = {"graph": list("babab"), "node": [0, 0, 1, 1, 2], "mass": [1.0, 2, 3, 4, 5]}
    edges = {"source": [0, 0, 1], "target": [2, 1, 2], "graph": list("bab"), "bond": list("xyy")}
    graphs = pd.DataFrame({"graph": ["a", "b"], "y": [0.5, 1.5]})
    return {"graphs": graphs, "nodes": pd.DataFrame(nodes), "edges": pd.DataFrame(edges)}


def read_grouped(**tables):
    options = {"target": "y", "graph_id": "graph", "edge_type": "bond", "raw_features": True}
    return gl.read_graphs(**options | grouped() | tables, directed=True)


def contents(graphs):
    """For each id: its label, and its edges between the nodes' first features."""
    return {
        graph.names.nodes[0]: (
            graph.y.item(),
            sorted(
                zip(*graph.x[graph.edge_index, 0].tolist(), graph.edge_type.tolist(), strict=True)
            ),
        )
        for graph in graphs.to_data_list()
    }


def test_the_forms_of_node_and_edge_tables_give_one_set():
    expected, tables = {"a": (0.5, [(2, 4, 1)]), "b": (1.5, [(1, 5, 0), (3, 5, 1)])}, grouped()
    assert contents(read_grouped()) == expected
    with_labels = read_grouped(graphs=None, nodes=tables["nodes"].merge(tables["graphs"]))
    assert (contents(with_labels), with_labels.names.features) == (expected, ["mass"])
    nodes = tables["nodes"].assign(node=list("pqrst"))
    edges = pd.DataFrame({"source": list("pqr"), "target": list("tst"), "bond": list("xyy")})
    assert contents(read_grouped(nodes=nodes, edges=edges)) == expected


def test_edges_alone_give_nodes_with_their_degrees():
    first, second = read_grouped(nodes=None).to_data_list()
    assert sorted(described(first)) == [["node's degree=0"], ["node's degree=1"]]
    assert sorted(described(second)) == [["node's degree=0"]] * 2 + [["node's degree=2"]]


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        (lambda t: {"graphs": t["graphs"][:1]}, "row 1: 'b' in graph is not among the graphs"),
        (
            lambda t: {"edges": t["edges"].assign(graph="a")},
            "'2 of graph a' in target is not among",
        ),
        (lambda t: {"edges": t["edges"].drop(columns="graph")}, "repeats the id of row 1"),
        (lambda t: {"graphs": None, "nodes": t["nodes"].assign(y=range(5))}, "differs from row 1"),
        (
            lambda t: {
                "nodes": t["nodes"].assign(node=range(5)),
                "edges": t["edges"].drop(columns="graph"),
            },
            "row 2: '1' in target is in another graph",
        ),
        (lambda t: {"graph_id": None}, "--edges with --graph-id"),
        (
            lambda t: {"nodes": None, "edges": None, "edge_type": None},
            "--graph-id is for graphs from --edges",
        ),
    ],
)
def test_tables_that_do_not_fit_together_are_refused(changed, message):
    with pytest.raises(ValueError, match=message):
        read_grouped(**changed(grouped()))


def _alcohols(**more):
    smiles = ["C" * length + "O" for length in range(1, 13)]
    return pd.DataFrame({"smiles": smiles, "kind": ["low", "high"] * 6} | more)


def test_the_target_and_the_split_are_no_features_even_if_called_categorical():
    table = _alcohols(fold=["train"] * 8 + ["test"] * 4)
    plain = gl.read_graphs(table, "kind", split="fold")
    told = gl.read_graphs(table, "kind", split="fold", categorical="kind,fold")
    assert told.names.features == plain.names.features


def test_an_ignored_column_of_the_graphs_is_no_feature():
    table = _alcohols(mass=np.linspace(32, 186, 12))
    assert "mass" in gl.read_graphs(table, "kind", columns="mass").names.features
    assert "mass" not in gl.read_graphs(table, "kind", columns="mass", ignore="mass").names.features
    with pytest.raises(ValueError, match="does not use 'mass'"):
        gl.read_graphs(table, columns="mass", like=gl.read_graphs(table, "kind"))


@pytest.mark.parametrize("option", ["directed", "ends", "graph_id", "weight", "ignore"])
def test_an_option_that_molecules_cannot_use_is_refused_by_name(option):
    with pytest.raises(ValueError, match="--" + option.replace("_", "-")):
        gl.read_graphs(_alcohols(), "kind", **{option: "other"})


def test_tables_are_read_without_a_target():
    nodes = pd.DataFrame({"id": [0, 1, 0, 1], "graph": list("aabb"), "size": [1.5, 2, 3, 4]})
    edges = pd.DataFrame({"source": [0, 0], "target": [1, 1], "graph": list("ab")})
    graphs = gl.read_graphs(nodes=nodes, edges=edges, graph_id="graph")
    assert graphs.names.nodes.tolist() == ["a", "b"]
    assert graphs.y.isnan().all()
    with pytest.raises(ValueError, match="among the columns of --graphs"):
        gl.read_graphs(nodes=nodes, edges=edges, graph_id="graph", columns="size")


def test_a_later_table_has_its_ids_in_the_models_column():
    table = _alcohols(code=[f"m{i}" for i in range(12)])
    first = gl.read_graphs(table[:8], "kind", id="code")
    assert gl.read_graphs(table, like=first).names.nodes.tolist() == table["code"].tolist()


def test_the_sets_own_labels_keep_their_names_and_others_do_not():
    graphs, gp = gl.read_graphs(_alcohols(), "kind"), gl.GraphGP(gl.GIN(), learn=())
    assert gp.fit(graphs, graphs.y).class_names == ["high", "low"]
    assert gp.fit(graphs[:8], graphs.y[:8]).names.target == "kind"
    assert gp.fit(graphs, 1 - graphs.y).class_names == ["0", "1"]


def test_classes_as_text_may_have_gaps():
    y = ["b", "a"] * 4 + [float("nan"), -1, None, ""]
    gp = gl.GraphGP(gl.GIN(), learn=()).fit(gl.read_graphs(_alcohols()), y)
    assert gp.class_names == ["a", "b"]
    assert gp.training_nodes.tolist() == list(range(8))
