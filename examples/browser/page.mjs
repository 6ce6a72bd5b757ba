import load from "./build/digits.mjs";

const SIDE = 8, FINE = 32, PEN = 6; // The training images are 32x32 bitmaps, averaged down to 8x8.
const net = await load();
const [pad, cells, answer, scores] = ["pad", "cells", "answer", "scores"].map((id) => document.getElementById(id));
scores.innerHTML = "<li><meter></meter></li>".repeat(10);
let strokes = [];

function draw(canvas, lines, lineWidth) {
  const context = canvas.getContext("2d");
  Object.assign(context, { lineWidth, lineCap: "round", lineJoin: "round" });
  context.clearRect(0, 0, canvas.width, canvas.height);
  context.beginPath();
  for (const line of lines) {
    context.moveTo(...line[0]);
    for (const point of line) context.lineTo(...point);
  }
  context.stroke();
  return context;
}

// As in training, the digit is centred, as high as the image, and at most three quarters as wide.
function image() {
  const [xs, ys] = [0, 1].map((axis) => strokes.flat().map((point) => point[axis]));
  const [left, right, top, bottom] = [Math.min(...xs), Math.max(...xs), Math.min(...ys), Math.max(...ys)];
  const down = (FINE - PEN) / (bottom - top + 1), across = Math.min(down, (0.75 * FINE - PEN) / (right - left + 1));
  const moved = ([x, y]) => [FINE / 2 + (x - (left + right) / 2) * across, FINE / 2 + (y - (top + bottom) / 2) * down];
  const fine = draw(new OffscreenCanvas(FINE, FINE), strokes.map((line) => line.map(moved)), PEN);
  const { data } = fine.getImageData(0, 0, FINE, FINE);
  const pixels = new Float32Array(SIDE * SIDE), block = FINE / SIDE;
  for (let y = 0; y < FINE; y++) {
    for (let x = 0; x < FINE; x++) {
      pixels[Math.floor(y / block) * SIDE + Math.floor(x / block)] += data[4 * (y * FINE + x) + 3] / 255 / block ** 2;
    }
  }
  return pixels;
}

function update() {
  draw(pad, strokes, 16);
  const pixels = image(), shown = new ImageData(SIDE, SIDE);
  pixels.forEach((ink, place) => (shown.data[4 * place + 3] = 255 * ink));
  cells.getContext("2d").putImageData(shown, 0, 0);

  const [probabilities] = net.run(pixels);

  scores.querySelectorAll("meter").forEach((meter, digit) => (meter.value = strokes.length ? probabilities[digit] : 0));
  const best = probabilities.indexOf(Math.max(...probabilities));
  answer.textContent = strokes.length ? `That looks like ${best}.` : "Draw in the box. The model runs in this page.";
}

function extend(event) {
  const box = pad.getBoundingClientRect();
  strokes.at(-1)?.push([event.clientX - box.left, event.clientY - box.top]);
  update();
}

pad.onpointerdown = (event) => {
  strokes.push([]);
  extend(event);
};
pad.onpointermove = (event) => event.buttons && extend(event);
document.getElementById("clear").onclick = () => {
  strokes = [];
  update();
};
update();
