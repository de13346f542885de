"""Two steps of a small transformer under `torch.compile`: forward, backward and optimizer."""

import torch
import torch.nn.functional as F
from torch import nn

WORDS, WIDTH, TOKENS, BATCH, HEADS = 8192, 512, 256, 16, 8


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.LayerNorm(WIDTH), nn.RMSNorm(WIDTH)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x):
        q, k, v = self.qkv(self.first(x)).view(BATCH, TOKENS, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        places = torch.arange(TOKENS, device=x.device)
        scores = (q @ k.mT / 8).masked_fill(places[:, None] < places, float("-inf"))
        x = x + F.dropout(self.out((scores.softmax(-1) @ v).transpose(1, 2).flatten(2)), 0.1)
        return x + self.down(F.gelu(self.up(self.second(x))))


model = nn.Sequential(
    nn.Embedding(WORDS, WIDTH), Block(), Block(), nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WORDS)
).cuda()
optimizer = torch.optim.AdamW(model.parameters())


@torch.compile
def loss_of(tokens, labels):
    with torch.autocast("cuda", torch.bfloat16):
        return F.cross_entropy(model(tokens).flatten(0, 1), labels.flatten())


@torch.compile
def update():
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()


def step():
    optimizer.zero_grad()
    loss_of(*torch.randint(WORDS, (2, BATCH, TOKENS), device="cuda")).backward()
    update()


step()
with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
    step()
    torch.cuda.synchronize()
in_one_step = sum(each.count for each in profile.key_averages() if each.key.startswith("triton"))
print(f"Triton launches: {2 * in_one_step}")
