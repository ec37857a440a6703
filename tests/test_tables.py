import csv
import itertools
import json
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import jaxrl_tab as jt
from jaxrl_tab import MDP, cli
from jaxrl_tab.cli import caching
from jaxrl_tab.experiments.describing import model_specs

pytestmark = pytest.mark.usefixtures("quick_compilation")

HEADER = "idstatefrom,idaction,idstateto,probability,reward\n"
ROWS = "0,0,0,0.5,0\n0,0,1,0.125,8\n0,0,1,0.375,0\n1,0,0,1,0\n"
CLEAN = HEADER + ROWS


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("tables") / "model.csv"


@pytest.fixture(scope="module")
def read(path):
    def load(text, **options):
        path.write_bytes(text.encode())
        return jt.load(path, **options)

    return load


def assert_same_model(one, other):
    assert (one.states, one.actions, one.reward_noise) == (other.states, other.actions, other.reward_noise)
    for ours, theirs in zip(jax.tree.leaves(one), jax.tree.leaves(other), strict=True):
        assert_allclose(ours, theirs, rtol=1e-13)


def test_duplicate_rows_add_their_probabilities(read):
    mdp = read(CLEAN)
    assert_allclose(jt.solve_discounted(mdp, 0.9).values, [6.896552, 6.206897], rtol=1e-5)
    assert_allclose(jt.solve_average(mdp).gain, 2 / 3, rtol=1e-5)


def test_a_state_without_rows_absorbs_and_ids_may_have_gaps(read):
    mdp = read(HEADER + "1,1,1,.5,1\n1,1,1000000000,.5,3\n")
    assert mdp.states == ("1", "1000000000")
    assert_allclose(jt.solve_discounted(mdp, 0.9).values, [3.636364, 0], atol=1e-5)
    assert read(HEADER + "10,1,9,1,0\n9,1,10,1,0\n", initial=10).initial.tolist() == [0, 1]


def test_state_dependent_actions_in_a_padded_table(read):
    mdp = read(" state , action , next_state , prob , reward\n 0 , 0 , 0 , .5 , 5\n0,0,1,.5,5\n0,1,1,1,10\n1,2,1,1,-1")
    assert mdp.allowed.tolist() == [[True, True, False], [False, False, True]]
    assert_allclose(jt.solve_discounted(mdp, 0.99).values[0], -88.118812, rtol=1e-5)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace(";8", ";8.000"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "  "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",\n"),
        "\ufeff" + CLEAN,
        'My "model, version 2\n\n' + CLEAN,
        HEADER + ",,,,\n" + ROWS.replace("\n", "\n\n") + "  \n",
        "State,Action,Next State,Probability,Reward (EUR)\n" + ROWS,
        "s,a,s',p,r\n" + ROWS,
        CLEAN.replace("0.5", '"0,5"').replace("0.125", '"0,125"').replace("0.375", '"0,375"'),
        CLEAN.replace("0.5", "50%").replace("0.125", "1/8"),
        "note,idoutcome," + HEADER + "".join(f"x,4,{row}\n" for row in ROWS.split()),
        "\n".join(",".join(line.split(",")[::-1]) for line in CLEAN.split()),
    ],
)
def test_a_file_as_people_save_it(read, text):
    assert_same_model(read(text), read(CLEAN))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        (ROWS, "no header"),
        (HEADER, "no rows"),
        (CLEAN.replace("reward", "penalty"), r"column for: reward \(or cost\)"),
        (HEADER.strip() + ",cost\n0,0,0,1,2,3\n", "line 1: .*both a reward and a cost"),
        (HEADER.replace(",", ";") + "0;0;0;1;1.500\n", "line 2: the reward '1.500' is ambiguous"),
        (HEADER + "a,go,a,1,0\n*,reset,a,1,0\n", r"line 3: the state '\*'"),
        (HEADER + "a,go,*,1,0\n", r"line 2: the next_state '\*'"),
        (HEADER + "a,*,a,1,0\n", r"line 2: the action '\*'"),
        ("start_probability," + HEADER + "0,a,x,a,1,0\n1,a,y,a,1,0\n", "line 3: the start_probability differs"),
        ("reward_noise," + HEADER + "none,a,x,a,1,0\nbernoulli,a,y,a,1,0\n", "line 3: the reward_noise differs"),
        ("reward_range_high," + HEADER + "5,a,x,a,1,0\n", "only one of them"),
        (HEADER.strip() + ",Reward\n" + ROWS, "2 columns for the reward"),
        ("title\n" + CLEAN + "\n1,1,0,x,0\n", "line 8: the probability 'x' is not a number"),
        (CLEAN + "1,1,0,1\n", "line 6: the reward is missing"),
        (CLEAN + "Total,,,2,8\n", "line 6: the action is missing, beside the state 'Total'"),
        (HEADER.replace(",", ";") + "0;0;0;0,5;1\n0;0;0;0,5;1.250,5\n", "line 3: the reward '1.250,5'"),
        (CLEAN + "1,,0,1,0\n", "line 6: the action is missing"),
        (CLEAN + "1,1,0,0,5,0\n", "line 6 has more fields"),
        (CLEAN + "1,1,0,0,5,0,5\n", "line 6"),
        (HEADER + "1,1,0,0,5,0,5\n", "line 2 has more fields"),
        (CLEAN + '1,1,"0,1,0\n', "do not fit"),
        (CLEAN + "1,1,0,.9,0\n", "state '1', action '1'.*sum to 0.9"),
        (CLEAN + "1,1,0,1,nan\n", "state '1', action '1'.*nan"),
        (CLEAN + '1,1,0,1,"1,000"\n', "line 6.*ambiguous"),
        (HEADER + '0,0,0,1,"1,000"\n', "line 2.*ambiguous"),
        (HEADER.replace(",", ";") + "0;0;0;0,5;1.000\n0;0;0;0,5;2.000\n", "ambiguous"),
        (CLEAN + "1,1,1.0,1,0\n", "line 6: state '1.0' has no rows"),
        (HEADER + "home,go,Home,1,0\n", "'Home' has no rows, but 'home'"),
        (HEADER + "home,go,home,1,0\nHOME,wait,home,1,0\n", "line 3: state 'HOME' is never entered"),
    ],
)
def test_a_malformed_file_gets_one_message_with_its_place(read, text, message):
    with pytest.raises(ValueError, match=rf"model\.csv: .*{message}"):
        read(text)


SHOP = HEADER + "empty,order,stocked,1,-2\nstocked,sell,empty,0.6,5\nstocked,sell,stocked,0.4,0\n"


@pytest.mark.parametrize("typo", ["emtpy", "mepty", "emty", "emptty", "enpty", "EMTPY", "emptyy", "empty."])
def test_a_typo_in_a_name_is_refused(read, typo):
    with pytest.raises(ValueError, match=f"(?s)(?=.*'{typo}').*'empty'"):
        read(SHOP.replace("sell,empty", f"sell,{typo}"))
    with pytest.raises(ValueError, match=f"line 5: state '{typo}' has no rows, but 'empty'"):
        read(SHOP + f"empty,wait,{typo},1,0\n")
    with pytest.raises(ValueError, match=f"line 5: state '{typo}' is never entered, but 'empty'"):
        read(SHOP + f"{typo},wait,empty,1,0\n")


@pytest.mark.parametrize(
    "command", ["solve shop.csv --discount 0.9", "run --env shop.csv --agent random --seeds 1 --steps 10"]
)
def test_commands_name_the_states_without_rows(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(caching, "keep_compilations", lambda: None)
    monkeypatch.setattr(sys, "argv", ["jaxrl-tab", *command.split()])
    Path("shop.csv").write_text(SHOP + "empty,quit,closed,1,0\n")
    with pytest.raises(SystemExit) as stop:
        cli.main()
    assert not stop.value.code and "states that have no rows absorb and pay 0: 'closed'" in capsys.readouterr().err


def test_a_keyword_that_a_file_cannot_take_is_named(tmp_path):
    for name in "m.csv", "m.npz":
        jt.save(jt.envs.riverswim(), tmp_path / name)
        with pytest.raises(ValueError, match=r"'intial' \(did you mean 'initial'"):
            model_specs.build_environment(f"{name}:intial=1", tmp_path)
    with pytest.raises(ValueError, match="keyword for an archive 'normalize'"):
        jt.load(tmp_path / "m.npz", normalize=True)


@pytest.mark.parametrize(
    "names",
    ["state1 state2 state12", "roomA roomB", "room_a room_b", "cold sold", "win won", "H HT HTH HTHH", "1 -1", "A B"],
)
def test_names_that_differ_on_purpose_are_kept(read, names):
    names = names.split()
    rows = "".join(f"{a},go,{b},1,0\n" for a, b in itertools.pairwise(names))
    assert set(read(HEADER + rows).states) == set(names)


def test_accents_and_thousands_as_other_systems_store_them(read):
    mdp = read(HEADER.replace(",", ";") + "caf\u00e9;go;cafe\u0301;1;1\u00a0250,5\n", initial="cafe\u0301")
    assert mdp.states == ("caf\u00e9",) and mdp.rewards.item() == 1250.5


def test_the_advice_for_two_states_with_similar_names_works(read):
    assert read(HEADER + "lose,go,loss,1,0\nloss,go,loss,1,0\nlose,go,lose,0,0\n").states == ("lose", "loss")


def test_costs_are_negated_rewards_and_stay_costs(read, tmp_path):
    rows = "ok,run,ok,.75,0\nok,run,worn,.25,0\nworn,run,worn,1,3\nworn,fix,ok,1,5\n"
    mdp = read("state,action,next_state,probability,cost\n" + rows)
    solution = jt.solve_discounted(mdp, 0.9)
    assert_allclose(-solution.values, [9.183673, 13.265306], rtol=1e-5)
    assert [mdp.actions[action] for action in solution.policy] == ["run", "fix"]
    assert mdp.is_cost and jt.restart(mdp).is_cost and jt.stack([mdp, mdp]).is_cost and not read(CLEAN).is_cost
    for name in "m.csv", "m.npz":
        jt.save(mdp, tmp_path / name)
        assert jt.load(tmp_path / name).is_cost
        assert_same_model(jt.load(tmp_path / name), mdp)
    assert "worn,fix,ok,1.0,5.0" in (tmp_path / "m.csv").read_text()
    stored = jt.load(Path(__file__).parent / "fixtures" / "model_v2.npz")
    assert stored.is_cost
    assert_same_model(stored, mdp)


def test_a_table_keeps_every_digit(path):
    rng = np.random.default_rng(0)
    mdp = MDP.from_arrays(np.eye(200), rng.random(200) * 10.0 ** rng.integers(-9, 9, 200))
    jt.save(mdp, path)
    assert_array_equal(jt.load(path).rewards, mdp.rewards)


@pytest.mark.parametrize(("name", "advice"), [("m.xlsx", "pandas.read_excel"), ("m.mat", "scipy.io.loadmat")])
def test_other_programs_files_are_refused_with_a_way_in(name, advice):
    for load in jt.load, model_specs.build_environment:
        with pytest.raises(ValueError, match=advice):
            load(name)


def test_an_archive_of_version_1_opens_though_its_rewards_have_left_its_range(tmp_path):
    path, river = tmp_path / "m.npz", jt.envs.riverswim()
    jt.save(river, path)
    header = {"format": "jaxrl_tab model", "format_version": 1, "reward_noise": "none"}
    header = json.dumps(header | {"state_names": None, "action_names": None}).encode()
    np.savez(path, **dict(np.load(path)) | {"header": np.frombuffer(header, np.uint8), "rewards": 10 * river.rewards})
    assert jt.load(path).reward_range.tolist() == [0, 10] and not jt.load(path).is_cost


def test_several_models_are_never_summed(read):
    text = "idoutcome," + HEADER + "0,0,0,0,.5,1\n1,0,0,0,.5,2\n"
    with pytest.raises(ValueError, match=r"2 models.*outcome=0"):
        read(text)
    assert read(text, outcome=1, normalize=True).mean_rewards.item() == 2


def ring(names, **options):
    return MDP.from_transitions(
        [(a, a, b, 1, 0.25) for a, b in zip(names, names[1:] + names[:1], strict=True)], **options
    )


def test_dangerous_names_stay_text_and_come_back(path):
    names = [
        "=1+1",
        "'=x",
        "[bold]",
        "$x",
        "NA",
        "-1",
        "007",
        "7",
        "@a",
        "\tb",
        "\rc",
        "'",
        'a,"b"\nc',
        "'plain",
        "None",
    ]
    jt.save(ring(names), path)
    with path.open(newline="", encoding="utf-8") as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert [cell for cell in cells if cell.startswith(("=", "+", "-", "@", "\t", "\r"))] == ["-1"] * 3
    assert_same_model(jt.load(path), ring(names))


@given(st.lists(st.text(st.characters(codec="utf-8"), max_size=5), min_size=1, max_size=5, unique=True))
def test_any_names_come_back_or_are_refused(path, names):
    try:
        jt.save(ring(names), path)
    except ValueError as error:
        assert "cannot keep the name" in str(error)
    else:
        assert_same_model(jt.load(path), ring(names))


@given(
    st.lists(
        st.lists(st.sampled_from(["0", "1", "a", "", " ", ".5", "-1", '"', "nan", "1,5", "1e999", "True"]), max_size=7),
        max_size=4,
    )
)
def test_any_rows_give_a_valid_model_or_a_value_error(read, rows):
    try:
        mdp = read(HEADER + "\n".join(map(",".join, rows)))
    except ValueError as error:
        assert "model.csv: " in str(error)
    else:
        assert_allclose(mdp.probabilities.sum(-1), 1)
        assert np.isfinite(mdp.rewards).all()


def test_a_table_keeps_the_start_the_noise_and_the_range(path):
    mdp = ring(["a", "b", "c"], initial={"b": 0.25, "c": 0.75}, reward_noise="bernoulli", reward_range=(-1, 2))
    jt.save(mdp, path)
    assert_same_model(jt.load(path), mdp)
    jt.save(jt.envs.riverswim(), path)
    assert path.read_text().startswith(HEADER)


@pytest.mark.parametrize(
    "mdp", [jt.envs.riverswim_strehl(), jt.envs.two_state(), ring([" =x ", "é"]), jt.envs.garnet(jax.random.key(0))]
)
def test_the_archive_keeps_every_bit(mdp, tmp_path):
    jt.save(mdp, tmp_path / "m.npz")
    loaded = jt.load(tmp_path / "m.npz")
    assert jax.tree.structure(loaded) == jax.tree.structure(mdp)
    for ours, theirs in zip(jax.tree.leaves(loaded), jax.tree.leaves(mdp), strict=True):
        assert_array_equal(ours, np.asarray(theirs), strict=True)


def test_a_damaged_archive_is_refused(tmp_path):
    path, river = tmp_path / "m.npz", jt.envs.riverswim()
    jt.save(river, path)
    whole = path.read_bytes()
    for size in 0, 10, len(whole) // 2, len(whole) - 1:
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="damaged"):
            jt.load(path)
    path.write_bytes(whole)
    np.savez(path, **dict(np.load(path)) | {"next_states": river.next_states + 1})
    with pytest.raises(ValueError, match="next_states"):
        jt.load(path)
    np.savez(path, header=np.frombuffer(b'{"format": "jaxrl_tab model", "format_version": 99}', np.uint8))
    with pytest.raises(ValueError, match="version 99"):
        jt.load(path)
