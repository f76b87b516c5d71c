"""The accelerated copy as an object: changes made to it, hooks, refusals, pickles and threads."""

import copy
import inspect
import pickle
import re
import tracemalloc
from pathlib import Path

import pytest
import torch
from support import processes
from support.networks import (
    assert_same,
    checked,
    conv,
    counts,
    image,
    net,
    pytorch_convolutions,
    ready,
)
from torch import nn

from halotile._bench.suites import models
from halotile.torch import accelerate


def unit():
    return nn.Sequential(conv(), nn.BatchNorm2d(8), nn.PReLU(8), conv())


def test_the_copy_keeps_its_class_attributes_and_methods():
    class Coder(nn.Module):
        def __init__(self):
            super().__init__()
            self.decoder, self.config = unit(), {"scale": 2}

        def forward(self, sample, flag=True):
            return self.decode(sample)

        def decode(self, z):
            return self.decoder(z) * self.config["scale"]

    model = Coder()
    fast = checked(model)
    assert type(fast) is Coder
    assert list(fast.state_dict()) == list(model.state_dict())
    assert inspect.signature(fast.forward) == inspect.signature(model.forward)
    assert pytorch_convolutions(lambda: fast.decode(image())) == 0
    assert pytorch_convolutions(lambda: model(image())) == 2
    before, fast.config["scale"] = fast(image()), 4
    assert_same(fast(image()), 2 * before)


def edit_through_numpy(m):
    m[0].weight.detach().numpy()[1, 2, 0, 0] += 5


CHANGES = {
    "in place": lambda m: m[0].weight.mul_(2),
    "one value through data": lambda m: m[3].weight.data[0, 0, 0].fill_(3),
    "through numpy": edit_through_numpy,
    "new data": lambda m: setattr(m[0].bias, "data", m[3].bias.data * 9),
    "transposed": lambda m: setattr(m[0].weight, "data", m[0].weight.data.transpose(2, 3)),
    "sliced": lambda m: setattr(m[0].weight, "data", m[0].weight.data[:, :, :2]),
    "shared": lambda m: m.share_memory()[0].weight.mul_(2),
    "tied": lambda m: (setattr(m[3], "weight", m[0].weight), m[0].weight.mul_(2)),
    "new parameter": lambda m: setattr(m[3], "bias", nn.Parameter(m[3].bias + 1, False)),
    "no bias": lambda m: setattr(m[3], "bias", None),
    "state": lambda m: m.load_state_dict({k: v * 2 for k, v in m.state_dict().items()}),
    "statistics": lambda m: m[1].running_mean.data.add_(1),
    "no statistics": lambda m: m[1]._buffers.update(running_mean=None, running_var=None),
    "eps": lambda m: setattr(m[1], "eps", m[1].eps + 1),
    "slope": lambda m: m[2].weight.data.add_(1),
    "padding_mode": lambda m: setattr(m[0], "padding_mode", "circular"),
    "stride": lambda m: setattr(m[3], "stride", (2, 2)),
    "module": lambda m: m.__setitem__(2, nn.Tanh().eval()),
    "hook": lambda m: m[1].register_forward_hook(lambda _, x, y: y.view(2, -1).view_as(y) * 2),
    "pre-hook": lambda m: m[3].register_forward_pre_hook(
        lambda _, x: x[0].view(-1).view_as(x[0]) + 1
    ),
    "forward": lambda m: setattr(m[2], "forward", torch.sin),
    "type": lambda m: m.double(),
}


@pytest.mark.parametrize("name", CHANGES)
@torch.no_grad()
def test_a_later_change_is_used(name):
    model = unit()
    fast = checked(model)
    for _ in range(2):
        for each in (model, fast):
            CHANGES[name](each)
        x = image().to(model[0].weight.dtype)
        assert_same(fast(x), model(x))


@torch.no_grad()
def test_a_numpy_view_that_is_kept_is_watched_on_every_call():
    fast = checked(nn.Sequential(conv(bias=False)))
    view = fast[0].weight.numpy()
    before = fast(image())
    view *= 2
    assert_same(fast(image()), 2 * before)


@pytest.mark.parametrize("index", [0, 1])
@torch.no_grad()
def test_a_parametrization_may_be_added_later(index):
    model = unit()
    fast = checked(model)
    for each in (model, fast):
        nn.utils.parametrize.register_parametrization(each[index], "weight", nn.Tanh().eval())
    for _ in range(2):
        assert_same(fast(image()), model(image()))
        for each in (model, fast):
            each[index].parametrizations.weight.original.mul_(2)


@torch.no_grad()
def test_weights_in_a_mapped_file_may_change(tmp_path):
    fast = checked(nn.Sequential(conv(bias=False)))
    torch.save(fast.state_dict(), tmp_path / "weights")
    fast.load_state_dict(torch.load(tmp_path / "weights", mmap=True), assign=True)
    before = fast(image())
    fast[0].weight.mul_(2)
    assert_same(fast(image()), 2 * before)


def test_a_graph_module_is_fused():
    model = net(lambda self, x: self.relu(self.norm(self.a(x))))
    assert counts(checked(torch.fx.symbolic_trace(model))) == (1, 1, 1, 0, 1)


def test_hooks_see_what_they_would_have_seen():
    model, seen = ready(unit()), []
    model[0].register_forward_hook(lambda module, x, y: seen.append(y.view(2, -1)))
    assert counts(checked(model))[:3] == (2, 2, 0)
    assert len(seen) == 4
    assert_same(seen[0], seen[1])


def test_a_global_hook_sees_every_module():
    fast, seen = checked(unit()), []
    with nn.modules.module.register_module_forward_hook(lambda m, x, y: seen.append(m)):
        fast(image())
    assert seen == [*fast, fast]


def test_training_and_gradients_are_refused():
    with pytest.raises(ValueError, match=r"training mode: call \.eval\(\)"):
        accelerate(unit())
    with pytest.raises(TypeError, match=r"must be a torch\.nn\.Module, not function"):
        accelerate(unit)
    for fast in (checked(unit()), checked(conv())):
        with pytest.raises(RuntimeError, match="computes no gradients"):
            fast(image().requires_grad_())
        with torch.no_grad():
            fast(image().requires_grad_())
        with pytest.raises(RuntimeError, match="computes no gradients"):
            fast.requires_grad_()(image())
        with pytest.raises(RuntimeError, match="training mode"):
            fast.requires_grad_(False).train()(image())


def test_other_sizes_and_kinds_of_input():
    model = net(lambda self, x: self.relu(self.a(x) + x))
    fast = checked(model)
    with torch.inference_mode():
        for shape in [(1, 8, 40, 3), (8, 5, 5), (3, 8, 1, 1)]:
            assert_same(fast(image(*shape)), model(image(*shape)))
        assert_same(fast.a(image().to_mkldnn()).to_dense(), model.a(image()))
        assert fast(image(0, 8, 4, 4)).shape == (0, 8, 4, 4)
        with torch.autocast("cpu"):
            assert fast.a(image()).dtype == torch.bfloat16
        with pytest.raises(RuntimeError, match="to have 8 channels"):
            fast(image(1, 5, 4, 4))
        with pytest.raises(RuntimeError, match="should be the same"):
            fast(image().double())


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float64", 1e-12), ("float16", 4e-3), ("bfloat16", 3e-2)]
)
def test_other_types(dtype, tolerance):
    model, x = ready(unit()).to(getattr(torch, dtype)), image().to(getattr(torch, dtype))
    with torch.no_grad():
        assert_same(accelerate(model)(x), model(x), tolerance)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_recording_gets_pytorchs_own_calls():
    fast = checked(unit())
    assert_same(torch.jit.trace(fast, torch.zeros(2, 8, 9, 11))(image()), fast(image()))


def test_a_deep_copy_stays_fast_and_a_pickle_is_the_plain_model():
    fast = checked(unit())
    twin, stored = copy.deepcopy(fast), pickle.dumps(fast)
    assert b"halotile" not in stored
    plain = pickle.loads(stored)
    expected, fast[0].weight.data = fast(image()), torch.zeros(8, 8, 3, 3)
    for model, convolutions in (
        (twin, 0),
        (plain, 2),
        (accelerate(plain), 0),
        (accelerate(twin), 0),
    ):
        assert_same(model(image()), expected)
        assert pytorch_convolutions(lambda model=model: model(image())) == convolutions


def test_it_borrows_pytorchs_threads_but_not_in_a_forked_child():
    program = """
        import torch
        torch.set_num_threads(3)
        fast = halotile.torch.accelerate(torch.nn.Sequential(torch.nn.Conv2d(32, 32, 3)).eval())
        x = torch.randn(1, 32, 64, 64)
        expected = fast(x).numpy()
        print(threading.active_count(), flush=True)
        if not os.fork():
            print(np.array_equal(fast(x), expected), threading.active_count(), flush=True)
            os._exit(0)
        assert os.wait()[1] == 0
    """
    assert processes.run(program, PYTHONWARNINGS="ignore").split() == ["1", "True", "3"]


def test_it_borrows_the_threads_of_a_preloaded_openmp(tmp_path):
    own = re.search(r"/\S*/libgomp\S*", Path("/proc/self/maps").read_text())[0]
    other = tmp_path / "libother.so"  # under another name, or it would just take the place of that
    other.write_bytes(Path(own).read_bytes().replace(b"libgomp", b"libgomq"))
    program = """
        import torch
        torch.set_num_threads(3)
        fast = halotile.torch.accelerate(torch.nn.Sequential(torch.nn.Conv2d(32, 32, 3)).eval())
        x = torch.randn(1, 32, 64, 64).exp()
        before = len(os.listdir("/proc/self/task"))
        fast(x)
        print(len(os.listdir("/proc/self/task")) - before)
    """
    assert processes.run(program, LD_PRELOAD=other) == "0"


@pytest.mark.parametrize(
    ("name", "size", "replaced"),
    [
        ("resnet", (1, 3, 32, 32), (53, 53, 53, 16, 49)),
        ("decoder", (1, 4, 4, 4), (36, 36, 0, 14, 0)),
        ("mobile", (1, 3, 32, 32), (52, 52, 52, 10, 35)),
    ],
)
def test_the_benchmark_models_are_replaced_whole(name, size, replaced):
    model, x = models.Network(name, size).build()
    fast = accelerate(model)
    assert counts(fast) == replaced
    assert_same(fast(x), model(x), 1e-4)
    assert pytorch_convolutions(lambda: fast(x)) == 0


def test_large_buffers_are_used_again_but_never_while_a_result_holds_one():
    model = ready(nn.Sequential(conv(taps=1), conv(taps=1), conv(taps=1)))
    fast, x = accelerate(model), image(1, 8, 400, 400)
    with torch.no_grad():
        kept = [fast(x * scale)[:, :2] for scale in (1, 2, 3)]
        for scale, result in enumerate(kept, 1):
            assert_same(result, model(x * scale)[:, :2])
    fast(x)
    tracemalloc.start()
    fast(x)
    assert tracemalloc.get_traced_memory()[1] < x.nbytes / 2
    fast(image(1, 8, 400, 401))
    assert tracemalloc.get_traced_memory()[0] > x.nbytes
    fast(image())
    assert tracemalloc.get_traced_memory()[0] < x.nbytes / 2
    tracemalloc.stop()
