package cushare.test

import cushare.samples.kotlinSamples
import cushare.samples.releaseSamples
import org.junit.jupiter.api.Test

/** Runs the samples of docs/kotlin.md and of the release, which check their results. ci/kotlin-samples.sh extracts them. */
class GuideTest : SdkTest() {
    @Test
    fun kotlinSamplesRun() = kotlinSamples()

    @Test
    fun javaSamplesRun() {
        Class.forName("cushare.samples.JavaSamples").getMethod("run")(null)
    }

    @Test
    fun theReleasesKotlinSamplesRun() = releaseSamples()

    @Test
    fun theReleasesJavaSamplesRun() {
        Class.forName("cushare.samples.ReleaseJava").getMethod("run")(null)
    }
}
