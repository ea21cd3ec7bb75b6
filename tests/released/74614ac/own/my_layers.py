from torch import nn


class DilatedConv(nn.Module):
    def __init__(self, dim, dropout, dilation=1):
        super().__init__()
        self.conv = nn.Conv1d(dim, dim, 3, padding=dilation, dilation=dilation)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x, mask):
        x = x * mask[..., None]
        return x + self.dropout(self.conv(x.mT).mT.relu())
