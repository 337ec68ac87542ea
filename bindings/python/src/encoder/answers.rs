//! A call's answers as Python gets them. NumPy takes over the core's floats, with no copy.

use cushare::Answers;
use numpy::ndarray::Array2;
use numpy::{IntoPyArray, PyArray1};
use pyo3::prelude::*;
use pyo3::types::{PyList, PySlice};

use super::job::{Job, exception};
use crate::convert::ToPy;
use crate::{aio, errors};

/// An event loop gets a turn after this many items of a list have been made.
const ITEMS_IN_A_TURN: usize = 512;

/// What a call returns.
#[derive(Clone, Copy)]
pub enum Form {
    Row,
    Matrix,
    MatrixForEachText,
    Ranking { top_k: Option<usize> },
}

impl Form {
    pub fn of(job: &Job) -> Self {
        match (job.task, job.is_one_text()) {
            (cushare::Task::ClassifyTokens, true) => Self::Matrix,
            (cushare::Task::ClassifyTokens, false) => Self::MatrixForEachText,
            (_, true) => Self::Row,
            (_, false) => Self::Matrix,
        }
    }

    pub fn make(self, py: Python<'_>, answers: Answers) -> PyResult<Bound<'_, PyAny>> {
        match self {
            Self::Row => Ok(PyArray1::from_vec(py, answers.into_values()).into_any()),
            Self::Matrix => Ok(matrix(py, answers)),
            Self::MatrixForEachText => list(py, views(py, answers)),
            Self::Ranking { top_k } => list(py, answers.rank(top_k).map_err(|error| errors::from_core(py, &error))?),
        }
    }

    pub async fn make_async(self, answers: Answers) -> PyResult<Py<PyAny>> {
        match self {
            Self::Row | Self::Matrix => Python::attach(|py| self.make(py, answers).map(Bound::unbind)),
            Self::MatrixForEachText => list_async(Python::attach(|py| views(py, answers))).await,
            Self::Ranking { top_k } => list_async(answers.rank(top_k).map_err(exception)?).await,
        }
    }
}

fn matrix(py: Python<'_>, answers: Answers) -> Bound<'_, PyAny> {
    let columns = answers.columns();
    let mut values = answers.into_values();
    values.shrink_to_fit();
    let matrix = Array2::from_shape_vec((values.len() / columns, columns), values).expect("answers are whole rows");
    matrix.into_pyarray(py).into_any()
}

/// One text's rows of a matrix.
struct View {
    matrix: Py<PyAny>,
    rows: std::ops::Range<usize>,
}

impl ToPy for View {
    fn to_py(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        self.matrix.bind(py).get_item(PySlice::new(py, self.rows.start as isize, self.rows.end as isize, 1))
    }
}

fn views(py: Python<'_>, answers: Answers) -> Vec<View> {
    let ranges: Vec<_> = (0..answers.len()).map(|index| answers.rows_of(index)).collect();
    let matrix = matrix(py, answers);
    ranges.into_iter().map(|rows| View { matrix: matrix.clone().unbind(), rows }).collect()
}

fn list(py: Python<'_>, items: Vec<impl ToPy>) -> PyResult<Bound<'_, PyAny>> {
    crate::convert::List(items).to_py(py)
}

async fn list_async(items: Vec<impl ToPy>) -> PyResult<Py<PyAny>> {
    let list = Python::attach(|py| PyList::empty(py).unbind());
    for (index, item) in items.into_iter().enumerate() {
        Python::attach(|py| list.bind(py).append(item.to_py(py)?))?;
        if (index + 1) % ITEMS_IN_A_TURN == 0 {
            aio::yield_now().await;
        }
    }
    Ok(list.into_any())
}
