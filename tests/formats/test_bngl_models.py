import csv
import math
import shutil
import subprocess
from pathlib import Path

import libsbml
import numpy as np
import pytest

import sbml_estimate as se
from sbml_estimate import cli, limits
from sbml_estimate.formats.bngl.expressions import parse_expression
from sbml_estimate.formats.bngl.writer import replace_parameter_values
from sbml_estimate.model.operators import make_number

DECAY_NET = """begin parameters
  1 half_life 2  # minutes
  2 dose 5
  3 k ln(2)/half_life
end parameters
begin species
  1 A(b,s~u) dose
  2 A(b!1,s~p).B(a!1) 0
end species
begin reactions
  1 1 2 k #convert
end reactions
begin groups
  1 total 1,2*2
end groups
"""
POLYMER = """begin parameters
  k 1
end parameters
begin species
  A(l,r) 1
end species
begin reaction rules
  A(r) + A(l) -> A(r!1).A(l!1) k
end reaction rules
"""
COMPARTMENTS = """setOption("NumberPerQuantityUnit",1.5)
begin model
begin parameters
  k 2
  K = 3
  V 2.3
  square -K^2
end parameters
begin compartments
  EC 3 10 * V
  PM 2 0.7 EC
  CP 3 V PM
end compartments
begin seed species
  $L(r)@EC square
  @PM:R(l,s~0) 4
  E()@CP 1
  S()@CP K
  P()@CP 0.5
end seed species
begin observables
  Molecules St S()
  Molecules Rp R(s~1)
end observables
begin functions
  f() if(St>=1 && k!=1, k*St/(K+St), asin(0.5))
  g(x) k*Rp(x) + 1
end functions
begin reaction rules
  bind: L(r) + R(l) <-> L(r!1).R(l!1) k, \\
        K*2
  S() + E() -> P() + E() MM(k,K)
  S() + E() -> E() Sat(k,K)
  S() -> P() Hill(k,K,V)
  P() + P() -> S() f()
  %x:R(s~0) -> %x:R(s~1) g(x)
  0 -> S()@CP k
end reaction rules
end model
generate_network({overwrite=>1})
simulate({method=>"ode",t_end=>2,n_steps=>4,atol=>1e-12,rtol=>1e-10})
""".replace("begin seed", "begin molecule types\nL(r)\nR(l,s~0~1)\nE()\nS()\nP()\nend molecule types\nbegin seed")


def write_model(directory, text, name="model.bngl"):
    path = directory / name
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def test_bngl_and_net_match_run_network_at_another_volume(tmp_path):
    from pysb.pathfinder import get_path

    write_model(tmp_path, COMPARTMENTS, "reference.bngl")
    perl = shutil.which("perl") or pytest.skip("BioNetGen needs perl, which is not on the PATH")
    subprocess.run([perl, get_path("bng"), "reference.bngl"], cwd=tmp_path, check=True, capture_output=True)
    expected = np.loadtxt(tmp_path / "reference.cdat")
    model = se.load_model(write_model(tmp_path, COMPARTMENTS.replace("V 2.3", "V 0.9")))
    network = se.load_model(tmp_path / "reference.net")
    for engine in ("roadrunner", "compiled"):
        for table in (
            model.simulate(expected[:, 0], {"V": 2.3}, model.species, engine),
            network.simulate(expected[:, 0], None, network.species, engine),
        ):
            np.testing.assert_allclose(table, expected, rtol=2e-5, atol=1e-8)
    assert model.simulate([0], select=["[S]", "@CP:S", "R(s~0,l)"]).iloc[0, 1:].tolist() == pytest.approx(
        [3 / 0.9, 3, 4]
    )
    assert model.notes == ()


@pytest.mark.parametrize(
    "content",
    [
        DECAY_NET.encode(),
        DECAY_NET.replace("\n", "\r\n").encode("utf-8-sig"),
        DECAY_NET.replace("minutes", "\xb5M\x85").encode("latin-1"),
        DECAY_NET.replace("half_life 2", "half_life\\\n\t2").encode(),
    ],
)
def test_net_file_matches_closed_form_and_keeps_its_text_when_written(content, tmp_path):
    path = write_model(tmp_path, content, "model.net")
    model = se.load_model(path)
    assert model.parameters == {"half_life": 2, "dose": 5}
    table = model.simulate([4], {"half_life": 4, "dose": 8}, ["A(s~u,b)", "B(a!7).A(s~p,b!7)", "total"])
    assert table.iloc[0, 1:].tolist() == pytest.approx([4, 4, 12], rel=1e-5)
    expected = content.removeprefix(b"\xef\xbb\xbf").replace(b"dose 5", b"dose 0.25")
    assert replace_parameter_values(path, {"dose": 0.25}) == expected
    path.write_bytes(replace_parameter_values(path, {"half_life": 1e-7}))
    assert se.load_model(path).parameters == {"half_life": 1e-7, "dose": 5}


def test_seed_parameter_sets_its_species_after_preequilibration(tmp_path):
    data = {"time": [2, 4], "dose": [8, 8], "total": [12, 14]}
    problem = se.Problem(write_model(tmp_path, DECAY_NET, "model.net"), data, noise=1, preequilibrate={"dose": 0})
    assert problem.evaluate().chi2 == pytest.approx(0, abs=1e-7)


def test_seed_parameter_sets_a_fixed_species_after_preequilibration(tmp_path):
    text = DECAY_NET.replace("1 A(b,s~u)", "1 $A(b,s~u)").replace("#convert", "\n2 2 0 k")
    data = {"time": [2, 4], "dose": [8, 8], "total": [16, 20]}
    problem = se.Problem(write_model(tmp_path, text, "model.net"), data, noise=1, preequilibrate={"dose": 0})
    assert problem.evaluate().chi2 == pytest.approx(0, abs=1e-7)


def test_estimates_are_written_back(tmp_path):
    path = write_model(tmp_path, DECAY_NET, "model.net")
    problem = se.Problem(path, {"time": [3, 6], "total": [7.5, 8.75]}, noise=0.1)
    result = se.fit(problem, workers=1, seed=0)
    result.to_bngl(tmp_path / "fitted.net")
    result.to_sbml(tmp_path / "fitted.xml")
    for name in ("fitted.net", "fitted.xml"):
        assert se.load_model(tmp_path / name).parameters["half_life"] == pytest.approx(3, rel=1e-4)
    assert libsbml.readSBML(str(tmp_path / "fitted.xml")).getNumErrors() == 0
    with pytest.raises(se.InputError):
        result.to_bngl(path, overwrite=True)
    with pytest.raises(se.InputError, match="does not define _rateLaw1"):
        replace_parameter_values(path, {"_rateLaw1": 1})


@pytest.mark.parametrize(
    ("options", "species_count"),
    [
        ("{max_agg=>3}", 3),
        ('{ overwrite => 1, max_stoich => {"A" => 5}, prefix=>"out/a b", }', 5),
        ("{max_iter=>2}", 4),
    ],
)
def test_generate_network_options_apply(options, species_count, tmp_path):
    assert len(se.load_model(write_model(tmp_path, f"{POLYMER}generate_network({options});")).species) == species_count


def test_unbounded_network_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_SPECIES", 5)
    with pytest.raises(se.InputError, match="over 5 species"):
        se.load_model(write_model(tmp_path, POLYMER))


def test_actions_are_named_and_not_executed(tmp_path, capsys):
    prefix = (tmp_path / "output").as_posix()
    actions = f'generate_network({{max_agg=>3}})\nsetParameter("k",7)\nwriteXML({{prefix=>"{prefix}"}})\n'
    path = write_model(tmp_path, f"{POLYMER}begin actions\n{actions}end actions\n")
    problem = se.Problem(path, {"time": [1, 2], "A(l,r)": [0.4, 0.2]})
    assert problem.model.parameters["k"] == 1
    assert 'setParameter("k",7)' in problem.notes[0]
    assert list(tmp_path.iterdir()) == [path]
    cli.main(["simulate", str(path), "--times", "1"])
    assert 'setParameter("k",7)' in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (POLYMER + "generate_network({max_agg=>1+2})", "max_agg must be a non-negative integer"),
        (POLYMER + "generate_network({max_agg=>int(2)})", "line 10, generate_network: .* literal"),
        (POLYMER + "generate_network({max_ag=>2})", "max_ag=>2 is invalid"),
        (POLYMER + "generate_network({max_agg=>2})\ngenerate_network()", "line 11: .* other options"),
        (POLYMER + 'readFile({file=>"other.bngl"})', "readFile is unsupported"),
        (POLYMER + 'generate_network({max_stoich=>{"A B"=>2}})', "expected a name or a number"),
        (POLYMER + "print 1;", "line 10: 'print 1;' is neither"),
        (POLYMER.replace("end species\n", ""), "line 6: expected 'end species'"),
        (POLYMER.replace("k 1", "k \u22121"), "line 2: the character"),
        ("# title\n\n" + POLYMER.replace("A(l,r) 1", "A(l,r 1"), "BioNetGen cannot .* line 7"),
        ("", "no equations"),
        (DECAY_NET.replace("1 1 2 k", "1 1 3 k"), "'3' is not a species index"),
        (DECAY_NET.replace("1 1 2 k", "1 1 2 q"), "'q' is not a parameter"),
        (DECAY_NET.replace("dose 5", "k 5"), "'k' is defined twice"),
        (DECAY_NET.replace("ln(2)", "mratio(1,2,3)"), "mratio is unsupported"),
    ],
    ids=lambda value: value[-25:],
)
def test_invalid_input_is_refused(text, message, tmp_path):
    with pytest.raises(se.InputError, match=message):
        se.load_model(write_model(tmp_path, text))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("if((k>1)&&(k~=3),_pi(),_e)", math.pi),
        ("if(k<=1||k==5,1,if(k>=2,7,8))", 7),
        ("rint(k+0.5)+sum(k,1,2)*avg(k,4)", 18),
        ("k**3/min(k,4,8)+2^(-k)+1.e-1", 4.35),
        ("atanh(0.5)+acos(0)+log10(100)+log2(8)", math.atanh(0.5) + math.pi / 2 + 5),
    ],
)
def test_expression_values(text, expected):
    assert float(parse_expression(text, lambda _: make_number(2), "test")) == pytest.approx(expected)


def test_bngl_example_matches_pysb_example():
    examples = Path(__file__).parents[2] / "examples"
    scores = [
        se.Problem(examples / name, examples / "pysb/data.csv").evaluate().nll
        for name in ("bngl/binding.bngl", "pysb/binding.py")
    ]
    assert scores[0] == pytest.approx(scores[1])


@pytest.mark.parametrize(("name", "expected_chi2"), [("degranulation", 1.03528), ("egfr", 15.2612)])
def test_published_fit_gives_published_chi2(name, expected_chi2, corpus):
    directory = corpus / "bngl" / name
    with (directory / "parameters.tsv").open() as file:
        values = {row["name"]: float(row["published_fit"]) for row in csv.DictReader(file, delimiter="\t")}
    protocol = next(directory.glob("protocol.csv"), None)
    problem = se.Problem(directory / "model.bngl", directory / "data.csv", list(values), protocol=protocol)
    assert problem.evaluate(values).chi2 == pytest.approx(expected_chi2, rel=1e-3)
