//! Seeded imitations of the recorded kinds of workload, with shapes and orders of their own.

use allocconf::trace::Operation;
use fastrand::Rng;

use crate::workload::Workload;

/// One workload of each kind.
pub(crate) fn all_kinds(seed: u64) -> Vec<Workload> {
    let generate = |name: &str, run: fn(&mut Program)| {
        let mut program = Program {
            random: Rng::with_seed(seed * 1000 + name.len() as u64),
            operations: Vec::new(),
        };
        run(&mut program);
        Workload::new(format!("{name}-{seed}"), program.operations)
    };
    vec![
        generate("cnn-train", train_cnn),
        generate("finetune", |program| train_transformer(program, false)),
        generate("llm-decode", decode),
        generate("diffusion-unet", denoise),
        generate("serve", serve),
        generate("checkpoint-train", |program| {
            train_transformer(program, true)
        }),
    ]
}

struct Program {
    random: Rng,
    operations: Vec<Operation>,
}

#[derive(Clone, Copy)]
struct Tensor {
    id: u64,
    bytes: u64,
}

impl Program {
    fn pick(&mut self, choices: &[u64]) -> u64 {
        choices[self.random.usize(..choices.len())]
    }

    fn tensor(&mut self, bytes: u64) -> Tensor {
        let id = self.operations.len() as u64;
        self.operations.push(Operation::Alloc { id, bytes });
        Tensor { id, bytes }
    }

    fn tensors(&mut self, sizes: impl IntoIterator<Item = u64>) -> Vec<Tensor> {
        sizes.into_iter().map(|bytes| self.tensor(bytes)).collect()
    }

    fn free(&mut self, tensors: impl IntoIterator<Item = Tensor>) {
        let frees = tensors.into_iter().map(|t| Operation::Free { id: t.id });
        self.operations.extend(frees);
    }

    /// Computes a tensor from `input`, which is then freed.
    fn replace(&mut self, input: Tensor, bytes: u64) -> Tensor {
        let output = self.tensor(bytes);
        self.free([input]);
        output
    }

    /// Runs backwards over a layer's saved tensors, and returns the gradient of its input.
    fn backward(&mut self, mut gradient: Tensor, saved: Vec<Tensor>) -> Tensor {
        for tensor in saved.into_iter().rev() {
            gradient = self.replace(gradient, tensor.bytes);
            self.free([tensor]);
        }
        gradient
    }

    /// An optimizer's step, which makes its state the first time.
    fn update(&mut self, gradients: Vec<Tensor>, states: usize, first: bool) {
        if first {
            self.tensors(gradients.iter().rev().flat_map(|g| vec![g.bytes; states]));
        }
        for gradient in gradients.iter().rev() {
            let scratch = self.tensors(vec![gradient.bytes; states]);
            self.free(scratch);
        }
        self.free(gradients);
    }
}

struct Transformer {
    layers: usize,
    /// The bytes of one token's hidden state, and of its feed-forward state.
    row: u64,
    wide_row: u64,
    width: u64,
    vocabulary: u64,
}

impl Transformer {
    fn new(program: &mut Program, widths: &[u64], element: u64) -> Self {
        let width = program.pick(widths);
        let model = Self {
            layers: program.pick(&[12, 16, 24]) as usize,
            row: width * element,
            wide_row: width * element * program.pick(&[11, 14, 16]) / 4,
            width,
            vocabulary: program.pick(&[30_522, 32_000, 50_257, 151_936]),
        };
        program.tensor(model.vocabulary * model.row);
        for _ in 0..model.layers {
            program.tensors(model.layer_weights());
        }
        model
    }

    fn layer_weights(&self) -> [u64; 9] {
        let (square, wide) = (self.width * self.row, self.width * self.wide_row);
        [
            square,
            square,
            square,
            square,
            self.row,
            wide,
            self.wide_row,
            wide,
            self.row,
        ]
    }

    /// A layer that keeps nothing but its output.
    fn infer(&self, program: &mut Program, input: Tensor, tokens: u64) -> Tensor {
        let projections = program.tensors([input.bytes; 3]);
        let attended = program.tensors([input.bytes, tokens * self.width / 16]);
        program.free(projections);
        let residual = program.tensor(input.bytes);
        program.free(attended);
        let statistics = program.tensors([tokens * 4; 2]);
        let normed = program.replace(residual, input.bytes);
        program.free(statistics);
        let wide = program.tensor(tokens * self.wide_row);
        let activated = program.replace(wide, wide.bytes);
        let narrow = program.tensor(input.bytes);
        let output = program.replace(narrow, input.bytes);
        program.free([activated, normed, input]);
        output
    }

    /// A layer that returns what its backward pass needs.
    fn save(&self, program: &mut Program, batch: u64, length: u64) -> Vec<Tensor> {
        let tokens = batch * length;
        let (hidden, wide) = (tokens * self.row, tokens * self.wide_row);
        let scores = tokens * length * self.row / 64;
        let sizes = [
            hidden,
            hidden,
            hidden,
            scores,
            scores / 4,
            hidden,
            hidden,
            wide,
            wide,
            hidden,
        ];
        let compute = |bytes| {
            let scratch = program.tensors([bytes, tokens * 4]);
            let kept = program.tensor(bytes);
            program.free(scratch);
            kept
        };
        sizes.map(compute).into()
    }
}

fn serve(program: &mut Program) {
    let model = Transformer::new(program, &[768, 1024, 1280], 4);
    for _ in 0..80 {
        let batch = program.pick(&[1, 2, 4, 8, 16, 24, 32, 48, 64, 96]);
        let tokens = batch * program.random.u64(20..=512);
        let mask = program.tensor(tokens * 8);
        let mut hidden = program.tensor(tokens * model.row);
        for _ in 0..model.layers {
            hidden = model.infer(program, hidden, tokens);
        }
        program.free([hidden, mask]);
    }
}

fn decode(program: &mut Program) {
    let model = Transformer::new(program, &[1536, 2048, 3072], 2);
    let cache_row = model.row / program.pick(&[1, 4, 6]);
    for _ in 0..4 {
        let mut length = 0;
        let mut tokens = program.random.u64(40..3500);
        let mut cache = program.tensors(vec![1; 2 * model.layers]);
        for _ in 0..program.random.u32(16..25) {
            length += tokens;
            let mut hidden = program.tensor(tokens * model.row);
            for pair in cache.chunks_mut(2) {
                for half in pair {
                    *half = program.replace(*half, length * cache_row);
                }
                let repeated = program.tensors([length * model.row; 2]);
                program.free(repeated);
                hidden = model.infer(program, hidden, tokens);
            }
            let logits = program.replace(hidden, model.vocabulary * 4);
            program.free([logits]);
            tokens = 1;
        }
        program.free(cache);
    }
}

fn train_transformer(program: &mut Program, checkpoints: bool) {
    let model = Transformer::new(program, &[512, 768, 1024], 4);
    let batch = program.pick(&[4, 8, 12]);
    for step in 0..16 {
        let length = program.random.u64(100..=512);
        let mut saved = Vec::new();
        for _ in 0..model.layers {
            let mut layer = model.save(program, batch, length);
            if checkpoints {
                program.free(layer.drain(..layer.len() - 1));
            }
            saved.push(layer);
        }
        let classes = if checkpoints { model.vocabulary } else { 2 };
        let logits = program.tensors([batch * length * classes * 4; 2]);
        let loss = program.tensor(4);
        let mut gradient = program.backward(loss, logits);
        let mut gradients = Vec::new();
        for mut layer in saved.into_iter().rev() {
            if checkpoints {
                layer.extend(model.save(program, batch, length));
            }
            gradients.extend(program.tensors(model.layer_weights()));
            gradient = program.backward(gradient, layer);
        }
        gradients.push(program.replace(gradient, model.vocabulary * model.row));
        program.update(gradients, 2, step == 0);
    }
}

fn train_cnn(program: &mut Program) {
    let pixels = program.pick(&[24, 32, 48, 64, 96]) * program.pick(&[40, 56, 64, 75]).pow(2);
    let (base, expansion) = (program.pick(&[48, 64, 96]), program.pick(&[1, 4, 6]));
    // The bytes of each convolution's weights and output.
    let mut layers = Vec::new();
    for stage in 0..4 {
        let (channels, pixels) = (base << stage, pixels >> (2 * stage));
        for _ in 0..program.random.u32(2..7) {
            for (kernel, width) in [(1, 1), (9, 1), (1, expansion)] {
                layers.push((
                    kernel * channels * channels * width * 4,
                    pixels * channels * width * 4,
                ));
            }
        }
    }
    program.tensors(layers.iter().flat_map(|&(weights, _)| [weights, base * 4]));
    for step in 0..20 {
        let forward = |&(_, output): &(u64, u64)| program.tensors([output, base * 4, output]);
        let saved: Vec<_> = layers.iter().map(forward).collect();
        let (mut gradient, mut gradients) = (program.tensor(4), Vec::new());
        for (saved, &(weights, _)) in saved.into_iter().zip(&layers).rev() {
            gradients.extend(program.tensors([weights, base * 4]));
            gradient = program.backward(gradient, saved);
        }
        program.free([gradient]);
        program.update(gradients, 1, step == 0);
    }
}

fn denoise(program: &mut Program) {
    let base = program.pick(&[256, 320, 384]);
    let levels = [(0, base), (1, 2 * base), (2, 4 * base), (3, 4 * base)];
    for (_, channels) in levels {
        let matrix = channels * channels * 2;
        program.tensors([9 * matrix, matrix, matrix, 8 * matrix, channels * 2].repeat(10));
    }
    let block = |program: &mut Program, input: Tensor, widening: u64| {
        let normed = program.tensor(input.bytes);
        let wide = program.replace(normed, input.bytes * widening);
        let gated = program.tensors([wide.bytes / 2, 512, wide.bytes / 2]);
        let output = program.replace(wide, input.bytes);
        program.free(gated);
        output
    };
    for _ in 0..6 {
        let sides = [56, 64, 72, 80, 96];
        let pixels = program.pick(&[1, 2]) * program.pick(&sides) * program.pick(&sides);
        for _ in 0..4 {
            let mut skips = Vec::new();
            for (level, channels) in levels {
                skips.push(program.tensor((pixels >> (2 * level)) * channels * 4));
                for widening in [1, 8, 1, 8] {
                    skips.push(block(program, skips[skips.len() - 1], widening));
                }
            }
            for skip in skips.into_iter().rev() {
                let joined = program.replace(skip, 2 * skip.bytes);
                let output = block(program, joined, 4);
                program.free([joined, output]);
            }
        }
        let mut image = program.tensor(pixels * 8);
        for per_pixel in [1024, 4096, 16_384, 8192, 32_768, 16_384] {
            image = program.replace(image, pixels * per_pixel);
            let output = block(program, image, 1);
            program.free([std::mem::replace(&mut image, output)]);
        }
        program.free([image]);
    }
}
