"""The adapter's convolutions and poolings."""

import math

from adapter import by_last_axis, operator
from runner import LeftOutError


class Windows:
    """An operator's attributes for each axis of an image. A line is an image of height 1."""

    def __init__(
        self, x, kernel, strides=None, dilations=None, pads=None, auto_pad="NOTSET", transposed=False
    ):
        self.rank = x.ndim - 2
        self.kernel = list(kernel)
        self.strides, self.dilations = strides or [1] * self.rank, dilations or [1] * self.rank
        pads = pads or [0] * 2 * self.rank
        self.before, self.after = pads[: self.rank], pads[self.rank :]
        for axis, size in enumerate(x.shape[2:] if auto_pad.startswith("SAME") else []):
            stride, span = self.strides[axis], (self.kernel[axis] - 1) * self.dilations[axis] + 1
            total = (
                span - stride if transposed else max(0, (math.ceil(size / stride) - 1) * stride + span - size)
            )
            self.before[axis] = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
            self.after[axis] = total - self.before[axis]

    def planar(self, x):
        if self.rank > 2:
            raise LeftOutError("three spatial axes")
        return x.reshape(*x.shape[:2], -1, x.shape[-1])

    def restored(self, x):
        return x.reshape(*x.shape[:2], *x.shape[-self.rank :])

    def attributes(self):
        return {"stride": [1, *self.strides][-2:], "dilation": [1, *self.dilations][-2:]}

    def pools_pad_so(self):
        halves = zip(self.before, self.kernel, strict=True)
        return self.before == self.after and all(2 * before <= taps for before, taps in halves)

    def padded(self, kiln, x, value, native=True):
        """The input and the `padding`, which kiln has only the same on both sides."""
        if native and self.before == self.after:
            return self.planar(x), [0, *self.before][-2:]
        return self.planar(kiln.pad(input=x, pad=by_last_axis(self.before, self.after), value=value)), 0


@operator("Conv")
def conv(kiln, x, weight, bias=None, group=1, kernel_shape=None, **layout):
    windows = Windows(x, kernel_shape or weight.shape[2:], **layout)
    x, padding = windows.padded(kiln, x, 0)
    settings = {"padding": padding, "groups": group, **windows.attributes()}
    return windows.restored(kiln.conv2d(input=x, weight=windows.planar(weight), bias=bias, **settings))


@operator("ConvTranspose")
def conv_transpose(
    kiln, x, weight, bias=None, group=1, kernel_shape=None, output_padding=None, output_shape=None, **layout
):
    windows = Windows(x, kernel_shape or weight.shape[2:], **layout, transposed=True)
    extra = [0, *(output_padding or [0] * windows.rank)][-2:]
    even = windows.before == windows.after
    settings = {"padding": [0, *windows.before][-2:] if even else 0, "groups": group, **windows.attributes()}
    out = kiln.conv_transpose2d(
        input=windows.planar(x), weight=windows.planar(weight), bias=bias, output_padding=extra, **settings
    )
    out = windows.restored(out)
    if output_shape:
        missing = [wanted - size for wanted, size in zip(output_shape, out.shape[2:], strict=True)]
        return kiln.pad(input=out, pad=by_last_axis([0] * windows.rank, missing))
    return (
        out
        if even
        else kiln.pad(input=out, pad=[-cut for cut in by_last_axis(windows.before, windows.after)])
    )


def axis_by_axis(pool, x, kernel_shape, pads=None, **attributes):
    """Both poolings are separable: a volume is pooled as images, and then along its depth."""
    batch, channels, depth = x.shape[:3]
    pads = pads or [0] * 6

    def part(choose):
        chosen = {
            name: choose(value) if isinstance(value, list) else value for name, value in attributes.items()
        }
        return {"kernel_shape": choose(kernel_shape), **chosen}

    images = pool(
        x.reshape(batch, -1, *x.shape[3:]), pads=pads[1:3] + pads[4:], **part(lambda each: each[1:])
    )
    columns = images.reshape(batch, channels, depth, -1)
    out = pool(columns, pads=[pads[0], 0, pads[3], 0], **part(lambda each: [each[0], 1]))
    return out.reshape(*out.shape[:3], *images.shape[2:])


def pooled(kiln, op, x, windows, value, **attributes):
    x, padding = windows.padded(kiln, x, value, native=windows.pools_pad_so())
    kernel = [1, *windows.kernel][-2:]
    results = kiln.outputs(
        op, input=x, kernel_size=kernel, padding=padding, **windows.attributes(), **attributes
    )
    return {name: windows.restored(result) for name, result in results.items()}


@operator("MaxPool")
def max_pool(kiln, x, kernel_shape, ceil_mode=0, storage_order=0, **layout):
    if x.ndim == 5:
        pool = lambda x, **attributes: max_pool(kiln, x, **attributes)[0]  # noqa: E731
        return axis_by_axis(pool, x, kernel_shape, ceil_mode=ceil_mode, **layout)
    if storage_order:
        raise LeftOutError("indices in column-major order")
    lowest = -math.inf if x.dtype.kind == "f" else 0
    windows = Windows(x, kernel_shape, **layout)
    results = pooled(kiln, "max_pool2d", x, windows, lowest, ceil_mode=bool(ceil_mode), return_indices=True)
    return results["out"], results["indices"]


@operator("AveragePool")
def average_pool(kiln, x, kernel_shape, ceil_mode=0, count_include_pad=0, **layout):
    if x.ndim == 5:
        pool = lambda x, **attributes: average_pool(kiln, x, **attributes)  # noqa: E731
        return axis_by_axis(
            pool, x, kernel_shape, ceil_mode=ceil_mode, count_include_pad=count_include_pad, **layout
        )
    windows = Windows(x, kernel_shape, **layout)
    settings = {"ceil_mode": bool(ceil_mode), "count_include_pad": bool(count_include_pad)}
    out = pooled(kiln, "avg_pool2d", x, windows, 0, **settings)["out"]
    if count_include_pad or windows.pools_pad_so():
        return out
    # Padding that was added beforehand has been counted.
    ones = kiln.eq(lhs=x, rhs=x)
    return kiln.div(
        lhs=out, rhs=pooled(kiln, "avg_pool2d", kiln.converted(ones, x.dtype), windows, 0, **settings)["out"]
    )


@operator("GlobalMaxPool")
def global_max_pool(kiln, x):
    return max_pool(kiln, x, x.shape[2:])[0]


@operator("GlobalAveragePool")
def global_average_pool(kiln, x):
    return average_pool(kiln, x, x.shape[2:])
