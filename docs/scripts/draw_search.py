"""Draw the README's picture: `search` on a cartoon, with the default encoder.

The cartoon's figures come from the font Noto Color Emoji, by Google, under the SIL Open Font License 1.1. Debian has it
as fonts-noto-color-emoji.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import av
from PIL import Image, ImageDraw, ImageFont

from vmr_zoo.plots import plot_qualitative
from vmr_zoo.types import Annotation, Moment
from vmr_zoo.video import Searcher, filmstrip

# Each scene has a figure that crosses it, the colours of its sky and its ground, and its length in seconds.
SCENES = [
    ("\N{AUTOMOBILE}", "#cfe8fa", "#8a8f98", 10),
    ("\N{DOG}", "#cfe8fa", "#8cc56b", 10),
    ("\N{SAILBOAT}", "#cfe8fa", "#4a97d2", 15),
    ("\N{FIRE}", "#27325c", "#3d5a3a", 5),
]
QUERY = Annotation(0, "cartoon", "a boat sails across the lake", duration=40, windows=((20, 35),))


def write_cartoon(path: Path) -> None:
    font = ImageFont.truetype("NotoColorEmoji.ttf", 109)  # Its only size.
    with av.open(path, "w") as file:
        stream = file.add_stream("libx264", rate=1, width=256, height=224)
        for figure, sky, ground, seconds in SCENES:
            for second in range(seconds):
                image = Image.new("RGB", (256, 224), sky)
                canvas = ImageDraw.Draw(image)
                canvas.rectangle((0, 140, 256, 224), fill=ground)
                canvas.text((120 - 120 * second / seconds, 55), figure, font=font, embedded_color=True)
                file.mux(stream.encode(av.VideoFrame.from_image(image)))
        file.mux(stream.encode())


with TemporaryDirectory() as folder:
    write_cartoon(video := Path(folder, "cartoon.mp4"))
    (hit,) = Searcher().search(video, QUERY.query, top_k=1)
    figure = plot_qualitative(QUERY, {"vmr-zoo search": [Moment(hit.start, hit.end, hit.score)]}, filmstrip(video))
figure.savefig(Path(__file__).parents[1] / "images/search.png", dpi=120)
