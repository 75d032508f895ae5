"""Trains a convolutional network on Fashion-MNIST, and goes on from its checkpoint after a kill.

Run it with `torchrun --nproc-per-node 2 convnet.py`.
"""

import argparse
import contextlib
import gzip
import math
import pathlib
import struct
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import BatchSampler, DistributedSampler, TensorDataset

import shoal.torch


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--data", default="/usr/share/datasets/fashion-mnist", help="has the gzipped IDX files")
    add("--checkpoint", default="convnet.ckpt", help="resumed from, if it is there")
    add("--save-every", type=positive, default=100, help="steps")
    add("--epochs", type=positive, default=1, help="in all")
    add("--batch", type=positive, default=64, help="images for each rank")
    add("--workers", type=int, default=1, help="that load for each rank")
    return parser.parse_args()


def read_idx(path: pathlib.Path) -> torch.Tensor:
    data = bytearray(gzip.decompress(path.read_bytes()))
    if data[:3] != b"\0\0\x08":
        raise ValueError(f"{path} is not an IDX file of bytes")
    shape = struct.unpack_from(f">{data[3]}I", data, 4)
    return torch.frombuffer(data, dtype=torch.uint8, offset=4 + 4 * len(shape)).view(shape)


def read_split(folder: str, split: str) -> TensorDataset:
    images = read_idx(pathlib.Path(folder, f"{split}-images-idx3-ubyte.gz"))
    labels = read_idx(pathlib.Path(folder, f"{split}-labels-idx1-ubyte.gz"))
    return TensorDataset(images.unsqueeze(1), labels.long())


def build_network() -> nn.Module:
    def block(inputs: int, outputs: int) -> list[nn.Module]:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return [convolution, nn.MaxPool2d(2), nn.BatchNorm2d(outputs), nn.ReLU()]

    head = [nn.Flatten(), nn.Linear(32 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10)]
    return nn.Sequential(*block(1, 16), *block(16, 32), *head)


@torch.no_grad()
def accuracy(network: nn.Module, data: TensorDataset) -> float:
    images, labels = data.tensors
    network.eval()
    guesses = torch.cat([network(batch / 255).argmax(1) for batch in images.split(250)])
    network.train()
    return float((guesses == labels).float().mean())


def main() -> None:
    args = parse_arguments()
    data, held_out = read_split(args.data, "train"), read_split(args.data, "t10k")
    dist.init_process_group("shoal")
    leads = dist.get_rank() == 0
    sampler: DistributedSampler[Any] = DistributedSampler(data)
    per_epoch = math.ceil(len(sampler) / args.batch)
    last_step = args.epochs * per_epoch

    torch.manual_seed(0)
    network = build_network()
    optimizer = torch.optim.AdamW(network.parameters(), lr=2e-3)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / last_step)
    parts: dict[str, Any] = {"network": network, "optimizer": optimizer, "schedule": schedule}

    step = 0
    with contextlib.suppress(FileNotFoundError):
        saved = shoal.torch.load(args.checkpoint)
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        step = saved["step"]
        if leads:
            print(f"resumed after step {step}", flush=True)
    model = nn.parallel.DistributedDataParallel(network)

    for epoch in range(step // per_epoch, args.epochs):
        sampler.set_epoch(epoch)
        batches = list(BatchSampler(sampler, args.batch, drop_last=False))[step % per_epoch :]
        loader = shoal.torch.DataLoader(data, batch_sampler=batches, num_workers=args.workers)
        for images, labels in loader:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(images / 255), labels)
            loss.backward()
            optimizer.step()
            schedule.step()
            step += 1
            if leads and (step % args.save_every == 0 or step == last_step):
                state = {name: part.state_dict() for name, part in parts.items()}
                shoal.torch.save(state | {"step": step}, args.checkpoint)
                print(f"step {step} of {last_step}: loss {loss.item():.4f}", flush=True)

    if leads:
        print(f"accuracy {accuracy(network, held_out):.4f}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
