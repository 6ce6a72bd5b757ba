"""PyTorch's transforms and complex numbers, beside PyTorch."""

import pytest

import tensorferry
from tensorferry.errors import UnsupportedError

from support import normal, ops
from support.front_ends import TARGETS, assert_converts, assert_keeps_time, simplified, triangles

torch = pytest.importorskip("torch")

from support.torch_models import eager, exported, seeded  # noqa: E402

fft, pairs = torch.fft, torch.view_as_real
each_form = pytest.mark.parametrize("decomposed", [False, True], ids=["as exported", "decomposed"])


def check(folder, function, x, decomposed, targets=TARGETS):
    source = exported(folder / "source.pt2", function, x, decomposed=decomposed)
    assert_converts(source, [x.numpy()], eager(function, x), targets)
    return source


def short_time_transforms(x):
    hann, odd = torch.hann_window(16), torch.hamming_window(11, periodic=False)
    return [
        pairs(torch.stft(x, 16, window=hann, return_complex=True)),
        pairs(torch.stft(x, 16, 5, 11, odd, pad_mode="constant", normalized=True, return_complex=True)),
        pairs(torch.stft(x[0], 15, 6, 12, center=False, onesided=False, return_complex=True)),
        pairs(torch.stft(torch.complex(x, x.flip(1)), 12, 7, window=torch.blackman_window(12), pad_mode="replicate")),
        torch.stft(x, 16, 8, window=hann, center=False, return_complex=False),
        pairs(torch.stft(x, 16, 4, 11, odd, center=False, return_complex=True, align_to_window=True)),
    ]


def transforms(x):
    z = torch.view_as_complex(x.reshape(2, 5, 5, 2))
    return [
        *(pairs(fft.rfft(x, n, norm=norm)) for n, norm in ((None, None), (64, "ortho"), (9, "forward"))),
        *(fft.irfft(z, n, dim, norm) for n, dim, norm in ((None, -1, None), (7, 1, "ortho"), (16, -1, "forward"))),
        *(
            pairs(f(z, n, dim, norm))
            for f in (fft.fft, fft.ifft)
            for n, dim, norm in ((None, 1, None), (8, 2, "ortho"))
        ),
        pairs(fft.fft(x, dim=0).resolve_conj()),
        pairs(fft.ifft(x, 6, norm="forward").resolve_conj()),
    ]


def complex_arithmetic(x):
    z = fft.rfft(x, 16)
    w = z[:, 1:8].t().unsqueeze(0)
    return [
        z.abs(),
        z.real - 2 * z.imag,
        w.angle(),
        pairs(z.pow(2) + z * z.conj() - 1),
        pairs(w**1.5),
        pairs(w / (w.flip(1) + 9j)),
        pairs(torch.cat([z, -z * x[:, :9]], 1).sum(0)),
        pairs(torch.polar(x.abs(), x) * torch.exp(1j * x)),
        pairs(x.to(torch.complex64)),
    ]


@each_form
@pytest.mark.parametrize("function", [short_time_transforms, transforms, complex_arithmetic])
def test_operators(tmp_path, function, decomposed):
    check(tmp_path, function, seeded(2, 50), decomposed)


class Cepstrum(torch.nn.Module):
    """In the steps of torchaudio's Spectrogram, MelScale, AmplitudeToDB and MFCC."""

    def __init__(self, power):
        super().__init__()
        self.power = power
        self.register_buffer("window", torch.hann_window(50))
        self.register_buffer("bank", torch.from_numpy(triangles(12, 33).T.copy()))
        self.register_buffer("cosines", torch.from_numpy(normal(12, 5)))

    def forward(self, x):
        shape = x.size()
        z = torch.stft(x.reshape(-1, shape[-1]), 64, 20, 50, self.window, return_complex=True)
        z = z.reshape(shape[:-1] + z.shape[-2:])
        z /= self.window.pow(2.0).sum().sqrt()
        energies = z.abs() if self.power == 1 else z.abs().pow(self.power)
        mels = torch.matmul(energies.transpose(-1, -2), self.bank).transpose(-1, -2)
        decibels = 10 * torch.log10(torch.clamp(mels, min=1e-10))
        return torch.matmul(decibels.transpose(-1, -2), self.cosines).transpose(-1, -2)


@each_form
@pytest.mark.parametrize(("power", "shape"), [(1, (1, 300)), (2.0, (1, 1, 300)), (2.0, (2, 300))])
def test_cepstrum(tmp_path, power, shape, decomposed):
    graph = simplified(check(tmp_path, Cepstrum(power), seeded(*shape), decomposed, ("c", "micro")))
    assert [node.attrs["part"] for node in graph.nodes if node.op == "Spectrum"] == [
        "magnitude" if power == 1 else "power"
    ]
    assert_keeps_time(graph, 64, 20, len(shape) - 1)


def test_any_length_and_batch(tmp_path):
    model, open_axes = Cepstrum(2.0), [{0: torch.export.Dim.AUTO, 1: torch.export.Dim.AUTO}]
    source = exported(tmp_path / "source.pt2", model, seeded(2, 300), open_axes=open_axes)
    assert tensorferry.convert(source, tmp_path / "open.onnx").verification.status == "passed"
    assert_converts(source, [seeded(3, 170).numpy()], eager(model, seeded(3, 170)), ["onnx"])


def test_unfold_is_frames(tmp_path):
    assert ops(simplified(check(tmp_path, lambda x: x.unfold(1, 12, 5), seeded(2, 50), False))) == ["Frames"]


def written_through_a_part(x):
    z = fft.rfft(x)
    z.real.mul_(2)
    return z.abs()


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: fft.rfft(x).sin().abs(), "not supported on complex numbers"),
        (fft.rfft, "cannot be an output"),
        (written_through_a_part, "changed in place"),
    ],
)
def test_refused(tmp_path, function, reason):
    with pytest.raises(UnsupportedError, match=reason):
        tensorferry.load(exported(tmp_path / "source.pt2", function, seeded(2, 8)))
