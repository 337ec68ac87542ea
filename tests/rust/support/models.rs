//! The test models, which tests/models/README.md describes.

use super::*;

/// One line of a model's `.txt` file.
pub struct Sample {
    pub ids: Vec<i32>,
    pub vector: Vec<f32>,
}

pub fn samples(text: &str) -> Vec<Sample> {
    let sample = |line: &str| {
        let mut fields = line.split('|').map(str::split_whitespace);
        let ids = fields.next().unwrap().map(|id| id.parse().unwrap()).collect();
        let vector = fields.next().unwrap().map(|value| value.parse().unwrap()).collect();
        Sample { ids, vector }
    };
    let samples: Vec<_> = text.lines().map(sample).collect();
    assert!(samples.len() > 1);
    samples
}

impl Sample {
    pub fn request(&self) -> Request<'static> {
        Request::new([owned(&self.ids)])
    }

    pub fn check(&self, vector: &[f32], tolerance: f32) {
        assert_eq!(vector.len(), self.vector.len());
        for (got, right) in vector.iter().zip(&self.vector) {
            assert!((got - right).abs() <= tolerance, "{got} should be {right}, for {:?}", self.ids);
        }
    }
}

pub fn file_of(bytes: &[u8]) -> tempfile::NamedTempFile {
    let file = tempfile::Builder::new().suffix(".onnx").tempfile().unwrap();
    std::fs::write(&file, bytes).unwrap();
    file
}
