"""Runs every method on a device that is the CPU in disguise, and prints the outcomes as JSON.

Like CUDA, the device refuses operations that mix its tensors with the host's, and NumPy cannot read
them. Registering it cannot be undone, so this is a program of its own: `pretend_device.py SHEET`.
With a folder after the sheet, it runs the commands of the default recipe there instead.
"""

import json
import sys
import traceback
from contextlib import nullcontext

import lightning
import torch
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch.overrides import TorchFunctionMode
from torch.utils import backend_registration
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

import anomexpert
import anomexpert_baselines
from anomexpert_experiments.cli import main

aten = torch.ops.aten
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)


class Backend(backend_registration._DummyBackendModule):
    _initialized = True

    def get_amp_supported_dtype(self):
        return [torch.bfloat16]

    def device(self, index):
        return nullcontext()


backend_registration._setup_privateuseone_for_python_backend("pretend", Backend())
DEVICE = torch.device("pretend", 0)


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, host):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, host.shape, host.stride(), host.storage_offset(), dtype=host.dtype, device=DEVICE
        )
        tensor.host = host
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, arguments=(), options=None):
        return compute(operation, arguments, options or {})

    def tolist(self):
        return self.host.tolist()

    def __reduce_ex__(self, protocol):
        """As with CUDA, a saved tensor can be read on a machine without the device."""
        return self.host.__reduce_ex__(protocol)


def require_one_device(operation, arguments, options):
    """CUDA allows the host's scalars, its indices into a tensor on the device, and copies."""
    if operation.overloadpacket in INDEXING and isinstance(arguments[0], DeviceTensor):
        arguments = (arguments[0], *arguments[2:])
    tensors = [leaf for leaf in tree_leaves((arguments, options)) if torch.is_tensor(leaf)]
    on_device = any(isinstance(tensor, DeviceTensor) for tensor in tensors)
    on_host = any(tensor.ndim and not isinstance(tensor, DeviceTensor) for tensor in tensors)
    if on_device and on_host and operation is not aten.copy_.default:
        raise RuntimeError(f"{operation} got tensors on two devices.")


def compute(operation, arguments, options):
    has_ours = any(isinstance(leaf, DeviceTensor) for leaf in tree_leaves((arguments, options)))
    target = options.get("device")
    ends_on_device = has_ours if target is None else target.type == DEVICE.type
    if not has_ours and not ends_on_device:
        return operation(*arguments, **options)
    require_one_device(operation, arguments, options)
    plain, named = tree_map_only(DeviceTensor, lambda tensor: tensor.host, (arguments, options))
    if target is not None:
        named["device"] = torch.device("cpu")
    result = operation(*plain, **named)
    if torch.Tag.inplace_view in operation.tags:
        return return_and_correct_aliasing(operation, arguments, options, DeviceTensor(result))
    if operation._schema.is_mutable and plain and result is named.get("out", plain[0]):
        return options.get("out", arguments[0])
    return tree_map_only(torch.Tensor, DeviceTensor, result) if ends_on_device else result


class Factories(TorchDispatchMode):
    """`torch.zeros(device=…)` and the like have no tensor through which to reach `compute`."""

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        return compute(operation, arguments, options or {})


class Constructors(TorchFunctionMode):
    """These make their tensor before any dispatch."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        options = options or {}
        if function is torch.Tensor.new_tensor:
            like, values = arguments
            return torch.tensor(values, dtype=like.dtype).to(like.device)
        if function in (torch.tensor, torch.as_tensor) and options.get("device") is not None:
            return function(*arguments, **options | {"device": "cpu"}).to(options["device"])
        return function(*arguments, **options)


class AnyAccelerator(CPUAccelerator):
    def setup_device(self, device):
        pass


class OnTheDevice(SingleDeviceStrategy):
    def __init__(self):
        super().__init__(DEVICE)

    def setup_environment(self):
        pass


class ForgetsItsDevice(anomexpert_baselines.MeanNetMIL):
    def aggregate(self, bags):
        return super().aggregate(bags.with_flat(bags.flat() * torch.ones(self.encoder.width)))


def probabilities(method, sheet, device):
    """After `fit` and `test`. Only AnomExpertPlus trains its backbone, which takes longer."""
    lightning.seed_everything(0, verbose=False)
    frozen = method is not anomexpert.AnomExpertPlus
    encoder = anomexpert.EncoderConfig("test_resnet", "random", 32, frozen, neck_dropout=0)
    arguments = {"class_names": ["clear", "spot"], "encoder": encoder, "class_weighted": True}
    if method is anomexpert_baselines.AAclsMIL:
        arguments["text_embeddings"] = {"clear": [1.0, 0.0] * 8, "spot": [0.0, 1.0] * 8}
    model, data = method(**arguments), anomexpert.CaseBagDataModule(sheet, augment=not frozen)
    trainer = lightning.Trainer(
        strategy=SingleDeviceStrategy(device, AnyAccelerator()),
        max_epochs=1,
        limit_train_batches=1,
        num_sanity_val_steps=0,
        inference_mode=False,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    devices = set()
    model.encoder.register_forward_hook(lambda _, inputs, output: devices.add(output.device))
    trainer.fit(model, data)
    trainer.test(model, data, verbose=False)
    found = [one.calibrated["spot"] for batch in trainer.predict(model, data) for one in batch]
    assert devices == {device}
    return found


def outcome(method, sheet):
    try:
        with Factories(), Constructors():
            found = probabilities(method, sheet, DEVICE)
        return {"pretend": found, "cpu": probabilities(method, sheet, torch.device("cpu"))}
    except RuntimeError:
        return {"error": traceback.format_exc()}


def run_commands(sheet, folder):
    """The default recipe, but for a tiny backbone with random weights, and two epochs."""
    fit = f"fit --data.source={sheet} --model.encoder.weights=random --model.encoder.image_size=32"
    fit += " --model.encoder.name=test_vit"
    fit += " --model.encoder.precision=float32"  # The pretend device has no other.
    fit += " --trainer.max_epochs=2 --wandb.mode=disabled --trainer.accelerator=cpu"
    on_device = (
        '--trainer.strategy={"class_path":"__main__.OnTheDevice"} --trainer.inference_mode=false'
    )
    # With a cache of its own, so that the device has to encode the images too.
    # Rounding can change the groups of k-means, so the trainings that are compared have none.
    # Nor have they the quick dropout, which draws other random numbers on a CPU.
    plain = "--model.encoder.plane_width=0 --model.encoder.neck_quick_dropout=false"
    on_cpu = f"{fit} {plain} --data.cache_dir={folder}/cpu-cache --out {folder}/cpu"
    assert main(on_cpu.split()) == 0
    fit += f" --data.cache_dir={folder}/cache"
    run, devices = f"{folder}/run --device={DEVICE}", {}
    commands = {
        "run": f"{fit} {on_device}",
        "plain": f"{fit} {plain} {on_device}",
        "folds": f"{fit} {on_device} --folds=2",
        "validate": f"validate {run} --ckpt_path=last",
        "test": f"test {run}",
        "predict": f"predict {run} {sheet}",
        "explain": f"explain {run}",
        "export": f"export {run} --no-onnx",
        "adapt": f"adapt {run} --data.source={folder}/site/exams.csv --no-onnx --same-organ",
    }
    aggregate = anomexpert.AnomExpertPlus.aggregate
    for name, command in commands.items():
        used = devices[name] = []

        def noting_the_device(model, bags, used=used):
            used.append(bags.features.device.type)
            return aggregate(model, bags)

        anomexpert.AnomExpertPlus.aggregate = noting_the_device
        with Factories(), Constructors():
            assert main(f"{command} --out {folder}/{name}".split()) == 0, name
    anomexpert.AnomExpertPlus.aggregate = aggregate
    assert main(f"test {folder}/run --device=cpu --out {folder}/cpu-test".split()) == 0
    return {name: sorted(set(used)) for name, used in devices.items()}


if __name__ == "__main__":
    # The modes hold for one thread, and a device's backward pass would get a thread of its own.
    torch.autograd.set_multithreading_enabled(False)
    baselines = [getattr(anomexpert_baselines, name) for name in anomexpert_baselines.__all__]
    methods = [anomexpert.AnomExpert, anomexpert.AnomExpertPlus, *baselines, ForgetsItsDevice]
    if len(sys.argv) > 2:
        print(json.dumps(run_commands(*sys.argv[1:])))
    else:
        print(json.dumps({method.__name__: outcome(method, sys.argv[1]) for method in methods}))
