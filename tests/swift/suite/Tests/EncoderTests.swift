import Cushare
import XCTest

/// It compiles only while the package leaves the name `Encoder` to the standard library.
private struct Named: Encodable {
  func encode(to encoder: any Encoder) throws { try "tea".encode(to: encoder) }
}

/// Each call, option and error, against what the models' own libraries give.
final class EncoderTests: CushareTest {
  private let raw = CallOptions(raw: true)

  func test_embed_takesOneTextOrAList() throws {
    for model in try [ExpectedRows("mean_pooling"), ExpectedRows("unicode_text")] {
      let encoder = try model.open()
      assertRows(try encoder.embed(model.texts), model.outputs)
      assertRows(try model.texts.map { try encoder.embed($0) }, model.outputs)
      assertRows(try encoder.embed(["", " "]), try [encoder.embed(""), encoder.embed("")])
      XCTAssertEqual(try encoder.embed([]), [])
    }
  }

  func test_everyCall_hasAFormThatSuspends() async throws {
    let mean = try ExpectedRows("mean_pooling")
    let encoder = try await TextEncoder.load(mean.folder.path, options: EncoderOptions(truncate: true))
    assertRows(try await encoder.embed(mean.texts), mean.outputs)
    assertRows([try await encoder.embed(mean.texts[1])], [mean.outputs[1]])
    let shorter = try await encoder.embed(mean.texts[1], options: CallOptions(dimensions: 8))
    assertRows([shorter], [Array(mean.outputs[1].prefix(8))])
    let ids = try await encoder.tokenize(mean.texts[0])
    XCTAssertEqual(ids, mean.ids[0])

    let pairs = try ExpectedRows("rerank_token_types")
    let reranker = try pairs.open()
    assertRows(try await reranker.score(pairs.pairs), pairs.scores)
    let ranked = try await reranker.rerank("tea", documents: [pairs.pairs[2].1], options: raw)
    assertRows([ranked.map(\.score)], [pairs.outputs[2]])

    let labelled = try ExpectedRows("classify_label_order")
    let classifier = try labelled.open()
    assertRows(try await classifier.classify(labelled.texts, options: raw), labelled.outputs)
    assertRows([try await classifier.classify(labelled.texts[1])], [labelled.scores[1]])

    let tagged = try Expected<[[Float]]>("classify_tokens")
    let tagger = try tagged.open()
    assertRows(try await tagger.classifyTokens(tagged.texts).flatMap { $0 }, tagged.outputs.flatMap { $0 })
    assertRows(try await tagger.classifyTokens(tagged.texts[1]), tagged.outputs[1])
  }

  func test_encoder_describesItsModelEvenOnceClosed() throws {
    let encoder = try ExpectedRows("mean_pooling").open(EncoderOptions(precision: .float32, maxTokens: 20))
    encoder.close()
    XCTAssertEqual(encoder.task, .embed)
    XCTAssertEqual(encoder.precision, .float32)
    XCTAssertEqual([encoder.dimensions, encoder.maxTokens], [64, 20])
    XCTAssertEqual(encoder.labels, [])
    XCTAssertTrue(String(reflecting: encoder).contains("mean_pooling"))
    assertFails(.closed) { try encoder.embed("tea") }
    assertFails(.closed) { try encoder.embed(["tea"]) }
    assertFails(.closed) { try encoder.tokenize("tea") }
  }

  func test_codable_stillSeesTheStandardLibrarysEncoder() throws {
    XCTAssertEqual(try JSONEncoder().encode(Named()), Data(#""tea""#.utf8))
  }

  func test_tokenize_doesNotCut() throws {
    let model = try ExpectedRows("mean_pooling")
    let encoder = try model.open()
    XCTAssertEqual(try encoder.tokenize(model.texts[0]), model.ids[0])
    XCTAssertEqual(try encoder.tokenize(String(repeating: "tea ", count: 1000)).count, 1002)
  }

  func test_prompt_isTheDefaultOrNamedOrGiven() throws {
    let model = try ExpectedRows("prompt_by_default")
    let (encoder, text) = (try model.open(), model.texts[0])
    assertRows([try encoder.embed(text)], [model.outputs[0]])
    let byHand = try encoder.embed("passage: " + text, options: CallOptions(prompt: ""))
    XCTAssertGreaterThan(distance(byHand, model.outputs[0]), 0.05)
    for options in [CallOptions(prompt: "passage: "), CallOptions(promptName: "document")] {
      assertRows([try encoder.embed(text, options: options)], [byHand])
    }
    assertFails(.invalidArgument, saying: "document") { try encoder.embed(text, options: CallOptions(promptName: "x")) }
  }

  func test_fewerDimensions_areNormalisedAgain() throws {
    let model = try ExpectedRows("mean_pooling")
    let encoder = try model.open(EncoderOptions(truncate: true, normalize: true))
    let expected = model.outputs.map { whole in whole.prefix(8).map { $0 / length(whole.prefix(8)) } }
    assertRows(try encoder.embed(model.texts, options: CallOptions(dimensions: 8)), expected)
    for count in [-1, 0, 65, Int.max] {
      assertFails(.invalidArgument, saying: "dimensions") {
        try encoder.embed("tea", options: CallOptions(dimensions: count))
      }
    }
  }

  func test_pooling_canBeReplaced() throws {
    let model = try ExpectedRows("mean_pooling")
    let greatest = try model.open(EncoderOptions(pooling: .max)).embed(model.texts[0])
    XCTAssertEqual(zip(greatest, model.outputs[0]).filter(>).count, 64)
  }

  func test_pairs_areScoredAndRanked() throws {
    let model = try ExpectedRows("rerank_token_types")
    let reranker = try model.open()
    assertRows(try reranker.score(model.pairs), model.scores)
    assertRows(try reranker.score(model.pairs, options: raw), model.outputs)

    let documents = model.pairs.map(\.1)
    let scores = try reranker.score(documents.map { ("tea", $0) }).map { $0[0] }
    let order = documents.indices.sorted { scores[$0] > scores[$1] }
    XCTAssertEqual(try reranker.rerank("tea", documents: documents).map(\.index), order)
    let best = try reranker.rerank("tea", documents: documents, topK: 2)
    assertRows([best.map(\.score)], [order.prefix(2).map { scores[$0] }])
    assertFails(.invalidArgument, saying: "top_k") { try reranker.rerank("tea", documents: documents, topK: -1) }
  }

  func test_classify_givesAScoreForEachLabel() throws {
    let model = try ExpectedRows("classify_label_order")
    let classifier = try model.open()
    XCTAssertEqual(classifier.labels, model.labels)
    assertRows(try classifier.classify(model.texts), model.scores)
    assertRows([try classifier.classify(model.texts[1], options: raw)], [model.outputs[1]])
    assertFails(.invalidArgument, saying: "call classify") { try classifier.embed("tea") }
  }

  func test_classifyTokens_keepsEachTextsRowsAcrossSlices() throws {
    let model = try Expected<[[Float]]>("classify_tokens")
    let tagger = try model.open(EncoderOptions(truncate: true, lanes: 1, maxPackedRows: 64))
    let places = (0..<1100).map { $0 % 100 < model.texts.count ? $0 % 100 : 2 }
    let answers = try tagger.classifyTokens(places.map { model.texts[$0] })
    XCTAssertEqual(answers.map(\.count), places.map { model.ids[$0].count })
    assertRows(answers.flatMap { $0 }, places.flatMap { model.outputs[$0] })
    assertRows(try tagger.classifyTokens(model.texts[0]), model.outputs[0])
  }

  func test_textPastTheLimit_isNamedUnlessItMayBeCut() throws {
    let model = try ExpectedRows("mean_pooling")
    let encoder = try model.open(EncoderOptions())
    assertFails(.tooLarge, saying: "text 4 has more than 64 tokens") { try encoder.embed(model.texts) }
    assertFails(.tooLarge, saying: "truncate") { try encoder.embed(model.texts[4]) }
    assertRows(try encoder.embed(model.texts, options: CallOptions(truncate: true)), model.outputs)
    XCTAssertEqual(try encoder.metrics().errors, ["TooLarge": 2])
  }

  func test_badFolderOrOption_isNamed() throws {
    let model = try ExpectedRows("mean_pooling")
    let copy = URL.temporaryDirectory.appending(path: "a model \(UUID())")
    assertFails(.notFound, saying: copy.path) { try TextEncoder(folder: copy) }
    try FileManager.default.copyItem(at: model.folder, to: copy)
    defer { try? FileManager.default.removeItem(at: copy) }
    let pointer = Data("version https://git-lfs.github.com/spec/v1\nsize 9\n".utf8)
    try pointer.write(to: copy.appending(path: "model.safetensors"))
    assertFails(.invalidArgument, saying: "model.safetensors is a Git LFS pointer") { try TextEncoder(folder: copy) }

    let remote = try XCTUnwrap(URL(string: "models://store" + model.folder.path))
    assertFails(.invalidArgument, saying: "not a file URL") { try TextEncoder(folder: remote) }
    assertFails(.invalidArgument, saying: "lanes") { try model.open(EncoderOptions(lanes: -1)) }
  }

  func test_realModelByName_embeds() throws {
    let model = try ExpectedRows(realModel: "all-MiniLM-L6-v2")
    let encoder = try TextEncoder("sentence-transformers/all-MiniLM-L6-v2", options: EncoderOptions(truncate: true))
    assertRows(try encoder.embed(model.texts), model.outputs)
  }

  func test_realModelByName_reranks() throws {
    let model = try ExpectedRows(realModel: "ms-marco-MiniLM-L6-v2")
    let reranker = try TextEncoder("cross-encoder/ms-marco-MiniLM-L6-v2", options: EncoderOptions(truncate: true))
    assertRows(try reranker.score(model.pairs), model.scores)
    let documents = ["A baker sells bread.", "The last ferry leaves at nine.", "Storms come in winter."]
    let best = try reranker.rerank("When does the last boat sail?", documents: documents, topK: 1)
    XCTAssertEqual(best.map(\.index), [1])
  }
}
